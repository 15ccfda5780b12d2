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

# tidy TARGET PATHSPEC...: TARGET prints the compiler's flags.
tidy() {
    flags=$(make -s -C "$build" "$1")
    shift
    # shellcheck disable=SC2016
    git ls-files -z "$@" | xargs -0 -r -n 8 -P "$(nproc)" sh -c \
        'flags=$1; shift; eval "clang-tidy --quiet \"\$@\" -- $flags -fno-caret-diagnostics"' sh "$flags"
}

tidy print-bpf-flags '*.bpf.c'
# Some of the tests' programs are extensions of Python and of Java.
jdk=$(dirname "$(realpath "$(command -v javac)")")/../include
C_INCLUDE_PATH=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
export C_INCLUDE_PATH="$C_INCLUDE_PATH:$jdk:$jdk/linux"
tidy print-compiler-flags '*.c' ':!*.bpf.c'
