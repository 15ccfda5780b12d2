#!/bin/sh
# Builds with clang's sanitizers, and its warnings as errors, into build-address or build-thread.
#
#   sanitize.sh address | thread [CONFIGURE-ARGUMENT...]
#
# `address` adds UBSan, and what fuzz.sh needs.
set -eu
cd "$(dirname "$0")/.."
kind=$1
shift
case $kind in
address) checks=address,undefined,fuzzer-no-link ;;
*) checks=$kind ;;
esac
exec build-aux/build.sh "build-$kind" --enable-strict CC=clang "$@" \
    CFLAGS="-O1 -g1 -fno-omit-frame-pointer -fsanitize=$checks -fno-sanitize-recover=all"
