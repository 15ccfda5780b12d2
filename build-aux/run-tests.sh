#!/bin/sh
# Runs the unit tests and then pytest against one build, and ends with the count of both.
#
#   run-tests.sh [--no-unit] BUILD [PYTEST-ARGUMENT...]
set -eu
wants_unit=yes
[ "$1" != --no-unit ] || { wants_unit=no && shift; }
source=$(cd "$(dirname "$0")/.." && pwd)
PERFTAPE_BUILD=$(cd "$1" && pwd)
export PERFTAPE_BUILD
shift
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

status=0
touch "$results/unit.tap"
if [ $wants_unit = yes ]; then
    make -s -C "$PERFTAPE_BUILD" -j"$(nproc)" unit-tests
    (cd "$PERFTAPE_BUILD" && CK_TAP_LOG_FILE_NAME=$results/unit.tap ./unit-tests) || status=1
fi
(cd "$source" && /usr/bin/python3 -B -m pytest -q --junitxml="$results/system.xml" "$@") || status=1

unit_count() { grep -c "^$1 " "$results/unit.tap" || true; }
system_count() { sed -n "1s/.*<testsuite [^>]* $1=\"\([0-9]*\)\".*/\1/p" "$results/system.xml"; }

skipped=$(system_count skipped)
failed=$(($(system_count errors) + $(system_count failures)))
passed=$(($(system_count tests) - failed - skipped))
echo "$((passed + $(unit_count ok))) passed, $((failed + $(unit_count 'not ok'))) failed, $skipped skipped"
exit $status
