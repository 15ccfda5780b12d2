#!/bin/sh
# Configures a build directory, and builds in it. Without arguments it keeps those it has.
#
#   build.sh DIRECTORY [CONFIGURE-ARGUMENT...]
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
directory=$1
shift
arguments=$*
remembered=$directory/configure-arguments

if [ -f "$directory/Makefile" ] &&
    { [ $# = 0 ] || echo "$arguments" | cmp -s - "$remembered"; }; then
    # Optional packages, such as Check, may have been installed since.
    (cd "$directory" && ./config.status --quiet --recheck >/dev/null && ./config.status --quiet)
else
    # make does not notice that flags have changed.
    [ ! -f "$directory/Makefile" ] || make -s -C "$directory" clean
    [ -x "$source/configure" ] || "$source/autogen.sh"
    if ! pkg-config --exists libperf; then
        libperf=$("$source/build-aux/build-libperf.sh")
        set -- --with-libperf="$libperf" "$@"
    fi
    mkdir -p "$directory"
    # A relative path keeps the checkout's place out of the programs.
    configure=$(realpath --relative-to="$directory" "$source")/configure
    (cd "$directory" && "$configure" --quiet "$@")
    echo "$arguments" >"$remembered"
fi
exec make -s -C "$directory" -j"$(nproc)"
