#!/bin/sh
# Records a small workload with a daemon of its own, fetches the recording, and shows what it holds.
#
#   demo.sh BUILD        the recording and the flame graph are left in BUILD
set -eu
build=$1
home=$(mktemp -d)
daemon=
workload=
finish() {
    for process in $workload $daemon; do kill "$process" 2>/dev/null || true; done
    wait
    rm -rf "$home"
}
trap finish EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ perftape %s\n' "$*"
    "$build/perftape" "$@"
}

cc -O0 -fno-omit-frame-pointer -o "$home/indexer" "$(dirname "$0")/demo_workload.c"
mkfifo "$home/go"
"$home/indexer" <"$home/go" &
workload=$!
exec 3>"$home/go"

# Without privilege the kernel shows a user's own programs, but not its part in them.
modifier=
[ "$(id -u)" = 0 ] || [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 1 ] || modifier=u
cat >"$home/perftape.conf" <<END
[recorder demo]
reference = cpu-clock/freq=999,call-graph=fp/$modifier
event     = page-faults/period=1/$modifier
scope     = pid:$workload
END

export PERFTAPE_SOCKET="$home/control"
"$build/perftaped" -c "$home/perftape.conf" -d "$home/data" -s "$PERFTAPE_SOCKET" 3>&- &
daemon=$!
until "$build/perftape" status >/dev/null 2>&1; do
    kill -0 $daemon 2>/dev/null || exit 1 # it has said why
    sleep 0.05
done

echo >&3
wait $workload
workload=

show status
show fetch -o "$build/demo.ptape"
show info "$build/demo.ptape"
printf '\n$ perftape dump %s | head\n' "$build/demo.ptape"
"$build/perftape" dump "$build/demo.ptape" 2>/dev/null | head
show report "$build/demo.ptape"
show flame "$build/demo.ptape" -o "$build/demo.html"
printf '\nOpen %s in a browser.\n' "$build/demo.html"
