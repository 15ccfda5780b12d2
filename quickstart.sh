#!/bin/sh
# Installs what is missing, builds into build/, and then does one thing.
set -eu
cd "$(dirname "$0")"

usage() {
    cat <<END
usage: ./quickstart.sh [ACTION [ARGUMENT...]]

  demo              stage a stall, record it and explain it (the default)
  build             only build build/perftaped and build/perftape
  test              the unit and system tests
  test-all          those, and the tests that need QEMU guests, servers or a browser
  test-long         the fault and soak tests at their full length
  test-protections  take each protection out in turn, and see that its test fails
  bench             compare with perf record
END
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

build() {
    build-aux/install-packages.sh build "$@"
    build-aux/build.sh build
}

mount_tracefs() {
    if [ "$(id -u)" = 0 ] && [ ! -d /sys/kernel/tracing/events ]; then
        mount -t tracefs tracefs /sys/kernel/tracing || true
    fi
}

run_tests() {
    selection=$1
    shift
    mount_tracefs
    exec build-aux/run-tests.sh build -m "$selection" "$@"
}

action=${1:-demo}
[ $# = 0 ] || shift
case $action in
build) build ;;
demo) build && mount_tracefs && exec build-aux/demo.sh build ;;
test) build test && run_tests 'not (guest or server or long)' -n 3 "$@" ;;
test-all) build test guest server && run_tests 'not long' "$@" ;;
test-long) build test guest && run_tests 'long and not protection' "$@" ;;
test-protections) build test guest && run_tests protection "$@" ;;
bench) build test bench && mount_tracefs && as_root /usr/bin/python3 -B tests/bench "$@" ;;
-h | --help) usage ;;
*) usage >&2 && exit 2 ;;
esac
