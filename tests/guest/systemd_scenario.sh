#!/bin/sh
# Runs as root in the guest of test_systemd.py, which judges the files that it leaves.
set -eux
trap 'journalctl -n 40 --no-pager -u "perftape*" >&2' EXIT

await() {
    deadline=$(($(date +%s) + 300))
    until "$@"; do
        [ "$(date +%s)" -lt $deadline ] || return 1
        sleep 1
    done
}

as() {
    user=$1
    shift
    setpriv --reuid "$user" --regid "$user" --init-groups "$@"
}

daemon_pid() { systemctl show --value -p MainPID perftape; }
has_restarted() { [ "$(systemctl show --value -p NRestarts perftape)" = 1 ]; }
has_pin() { perftape list --json | grep -q "\"name\": *\"$1\""; }
has_exec() { perftape dump --recorder cpu --since -1min --event exec --comm "$1" --unit "$2" | grep -q exec; }
has_samples() { perftape dump --recorder cpu --since -10s "$@" | grep -q cpu-clock; }

# Work in the kernel, and in a binary that only its owner can reach.
work_and_fetch() {
    since=$(date +%s.%N)
    timeout 1 dd if=/dev/zero of=/dev/null bs=64k || true
    echo 33 | as stranger /home/stranger/call_flows serve
    systemd-run --quiet --wait --pipe --unit "waiter-$1" /waiter kinds / >"$1.truth"
    perftape fetch --since "@$since" -o "$1.ptape"
    cp "/proc/$(daemon_pid)/status" "$1.process"
    systemd-analyze security perftape >"$1.security"
}

perform() {
    case $2 in
    fetch) as "$1" perftape fetch --since -2s -o "/tmp/$1.ptape" ;;
    stop) as "$1" perftape stop cpu ;;
    record) as "$1" perftape record --for 10ms -o "/tmp/$1.ptape" ;;
    declared) as "$1" perftape trigger declared ;;
    undeclared) as "$1" perftape trigger undeclared --before 1s --after 0 ;;
    download) as "$1" perftape trigger declared -o "/tmp/$1.ptape" ;;
    read) as "$1" sh -c 'cat /var/lib/perftape/cpu/*.ptape* >/dev/null' ;;
    *) as "$1" perftape "$2" ;;
    esac
}

# attempt USER SOCKET ACTION...
attempt() {
    who=$1
    socket=$2
    shift 2
    for action in "$@"; do
        status=0
        (export PERFTAPE_SOCKET="/run/perftape/$socket" && perform "$who" "$action") >&2 || status=$?
        echo "$action $status" >>"may.$who-$socket"
    done
}

# A stock installation, beside a deadlock that is already there.
sleep infinity | setpriv --reuid 2002 /waiter deadlock >deadlock.truth &
dpkg -i /perftape.deb
dpkg -L perftape >files
systemctl is-active perftape
systemctl is-enabled perftape-metrics.timer perftape-ship.timer >timers || true
systemd-sysusers --inline 'u member 2001' 'u stranger 2002' 'u application 2003' \
    'm member perftape' 'm application perftape-trigger'
install -d -m 700 -o stranger /home/stranger
cp /call_flows /home/stranger/
cp /proc/sys/kernel/perf_event_paranoid stock.paranoid
work_and_fetch stock
journalctl -q -p warning -u 'perftape*' >stock.warnings
systemctl show -p MemoryMax,WatchdogUSec,StatusText perftape >unit
systemd-analyze verify --man=no perftape.service perftape-trigger@x.service >complaints 2>&1

sh /incidents.sh || echo "only the tests of incidents fail for this" >&2

# Who may do what.
cat >/etc/perftape/conf.d/test.conf <<END
[trigger declared]
before = 1s
after = 0

[trigger stall]
pressure = cpu some 200ms per 2s
before = 2s
after = 0

[recorder calls]
calls = /call_flows:fib
END
systemctl reload perftape
attempt member control fetch read stop
attempt stranger control fetch read stop
attempt stranger trigger declared
attempt application control fetch
attempt application trigger declared undeclared download status list fetch stop reload record
journalctl -o json -u perftape >journal

echo 5 | /call_flows serve
perftape fetch --recorder calls -o calls.ptape

# Triggers that fire by themselves.
systemd-run --unit doomed -p OnFailure=perftape-trigger@doomed.service.service /bin/false
systemd-run --unit crowd sh -c 'for i in 1 2 3; do yes >/dev/null & done; wait'
await has_pin stall
systemctl stop crowd
await has_pin doomed.service
perftape list --json >pins
cp /var/lib/perftape/pinned/*doomed* doomed.ptape
rm /etc/perftape/conf.d/test.conf

# A quota, and the memory limit of a slice whose service is gone as soon as it is killed.
since=$(date +%s.%N)
systemd-run --unit held -p CPUQuota=10% sh -c 'timeout 2 yes >/dev/null; exec sleep 999'
systemctl start small.slice
systemctl set-property --runtime small.slice MemoryMax=24M MemorySwapMax=0
systemd-run --unit eater --slice small.slice --wait dd if=/dev/zero of=/dev/null bs=64M count=1 || true
await has_exec sleep held
sleep 1
perftape fetch --recorder cpu --since "@$since" -o context.ptape
cp /sys/fs/cgroup/system.slice/held.service/cpu.stat held.stat
cp /sys/fs/cgroup/system.slice/held.service/cpu.pressure held.pressure
dmesg >kernel
systemctl stop held

# Hotplug.
echo 0 >/sys/devices/system/cpu/cpu1/online
sleep 1
echo 1 >/sys/devices/system/cpu/cpu1/online
cp /usr/bin/yes /replugged
taskset -c 1 /replugged >/dev/null &
await has_samples --cpu 1 --comm replugged
kill $!
perftape fetch --recorder cpu -o hotplug.ptape

# Without CAP_SYS_ADMIN, started by its socket, and with a watchdog that is quicker to wait for.
systemctl stop perftape.service
echo 2 >/proc/sys/kernel/perf_event_paranoid
rm /etc/systemd/system/perftape.service.d/sys-admin.conf
printf '[Service]\nWatchdogSec=15s\n' >/etc/systemd/system/perftape.service.d/watchdog.conf
systemctl daemon-reload
systemctl is-active perftape >activation || true
perftape status
systemctl is-active perftape >>activation
work_and_fetch lesser
since=$(date +%s.%N)
as stranger /python/work
perftape fetch --since "@$since" -o python.ptape

# Another user's JVM. It works until it is named, since an emulated daemon can fall behind.
setpriv --reuid stranger --regid stranger --init-groups \
    /jvm/bin/java -Xint -Xmx32m -cp /jvm/classes example.Workload 300 shares &
is_named_or_died() {
    perftape fetch --recorder cpu --since -30s -o java.ptape
    perftape dump --comm shares java.ptape | grep -q 'Workload.burn.*Workload.sixty' || ! kill -0 $!
}
await is_named_or_died || true # test_systemd.py finds that its methods are missing
kill -KILL $! || true
wait $! || true

kill -STOP "$(daemon_pid)"
cp /proc/uptime watchdog.uptime
await has_restarted
await systemctl is-active perftape
perftape fetch --recorder cpu --since -2min -o watchdog.ptape
journalctl -u perftape -o cat >watchdog.journal

rm /etc/systemd/system/perftape.service.d/watchdog.conf
dpkg --purge perftape
ls -d /var/lib/perftape /etc/perftape /run/perftape/* >left 2>/dev/null || true
