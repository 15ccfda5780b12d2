#!/bin/sh
# Runs libFuzzer targets against a build made with -fsanitize=address,undefined,fuzzer-no-link.
#
#   fuzz.sh BUILD SECONDS [NAME...]    NAME as in tests/fuzz/fuzz_NAME.c; all by default
#
# With FUZZ_RUNS set, it stops after that many inputs, from a fixed seed.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
build=$(cd "$1" && pwd)
seconds=$2
shift 2
if [ $# = 0 ]; then
    for file in "$source"/tests/fuzz/fuzz_*.c; do
        name=${file##*/fuzz_}
        set -- "$@" "${name%.c}"
    done
fi

for name in "$@"; do
    work=$build/fuzz/$name
    mkdir -p "$work/corpus"
    make -s -C "$build" "fuzz/$name/fuzzer"
    [ ! -d "$source/tests/fuzz/seeds/$name" ] || cp "$source/tests/fuzz/seeds/$name"/* "$work/corpus"
    if ! (cd "$work" && ./fuzzer -max_total_time="$seconds" -timeout=60 -malloc_limit_mb=512 \
        -close_fd_mask=3 ${FUZZ_RUNS:+-seed=1 -runs="$FUZZ_RUNS"} corpus >log 2>&1); then
        tail -n 60 "$work/log"
        echo "fuzz_$name found a fault: the input is in $work" >&2
        exit 1
    fi
    echo "fuzz_$name: $(grep '^Done' "$work/log")"
done
