#!/bin/sh
# Stages a stall in a small workload, records it with a daemon of its own, and explains it.
#
#   demo.sh BUILD        the recordings and the flame graph are left in BUILD
set -eu
build=$1
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ perftape %s\n' "$*"
    "$build/perftape" "$@"
}

cc -O0 -fno-omit-frame-pointer -pthread -o "$home/frontend" "$(dirname "$0")/demo_workload.c"

# Only root can record waits, and without privilege the kernel hides its part in a program.
sudo=
privileged=yes
if [ "$(id -u)" != 0 ]; then
    echo "Recording why threads wait needs root, so the demo runs its daemon with sudo."
    if command -v sudo >/dev/null && sudo -v; then sudo=sudo; else privileged=; fi
fi
if [ -n "$privileged" ]; then
    cat <<END
[recorder demo]
reference = cpu-clock/freq=999,call-graph=auto/
event     = waits/call-graph=auto/
context   = yes
process-events = yes
END
else
    printf '[recorder demo]\nreference = cpu-clock/freq=999,call-graph=fp/u\n'
fi >"$home/perftape.conf"
echo 'scope = command' >>"$home/perftape.conf"

echo "Recording a front end and its search server for four seconds."
$sudo ${privileged:+nice -n -10} "$build/perftaped" -c "$home/perftape.conf" -d "$home/data" -- "$home/frontend"
[ -z "$sudo" ] || sudo chown -R "$(id -u)" "$home/data"
rm -rf "$build/demo"
mv "$home/data" "$build/demo"

show info "$build/demo"
show report "$build/demo"
show flame "$build/demo" -o "$build/demo.html"
printf 'Open %s in a browser.\n' "$build/demo.html"
if [ -n "$privileged" ]; then
    show explain "$build/demo"
else
    printf '\nRun the demo as root to see perftape explain the stall.\n'
fi
