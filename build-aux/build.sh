#!/bin/sh
# Configures a build directory if it is new, and builds in it.
#
#   build.sh DIRECTORY [CONFIGURE-ARGUMENT...]
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
directory=$1
shift

if [ ! -f "$directory/Makefile" ]; then
    [ -x "$source/configure" ] || "$source/autogen.sh"
    if ! pkg-config --exists libperf; then
        libperf=$("$source/build-aux/build-libperf.sh")
        set -- --with-libperf="$libperf" "$@"
    fi
    mkdir -p "$directory"
    # A relative path keeps the checkout's place out of the programs.
    configure=$(realpath --relative-to="$directory" "$source")/configure
    (cd "$directory" && "$configure" --quiet "$@")
fi
exec make -s -C "$directory" -j"$(nproc)"
