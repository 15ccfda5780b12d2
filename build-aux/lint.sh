#!/bin/sh
# Runs every linter on all code, tests too. BUILD gives clang-tidy its flags and generated headers.
#
#   lint.sh BUILD
set -eu
build=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

git ls-files -z '*.c' '*.h' '*.cc' | xargs -0 clang-format --dry-run --Werror
git grep -lzE '^#!/bin/(ba)?sh|^# shellcheck shell=' -- ':!*.py' ':!*.md' | xargs -0 shellcheck
build-aux/check-includes.sh
/usr/bin/python3 -m flake8 tests
tsc --allowJs --checkJs --noEmit --strict --target es2022 --lib es2022,dom,dom.iterable \
    --typeRoots "$build"/none client/flame/*.js

flags=$(make -s -C "$build" print-compiler-flags)
# shellcheck disable=SC2016
git ls-files -z '*.c' | xargs -0 -n 8 -P "$(nproc)" sh -c \
    'flags=$1; shift; eval "clang-tidy --quiet \"\$@\" -- $flags -fno-caret-diagnostics"' sh "$flags"
