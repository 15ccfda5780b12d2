#!/bin/sh
# Stalls that need cgroup v2 and systemd, under the installed unit. For each it leaves a line in
# incidents.truth: a name, the window, and the microseconds that the kernel counted, or 0.
set -eux

begin() {
    name=$1
    shift
    since=$(date +%s.%N)
    systemd-run --quiet --unit "$name" -p Type=exec "$@"
    pid=$(systemctl show --value -p MainPID "$name")
    cgroup=/sys/fs/cgroup/system.slice/$name.service
}

end() {
    echo "$name $since $(date +%s.%N) $1" >>incidents.truth
    systemctl kill --signal KILL "$name" || true
}

# Starting a program is slow in a guest, so each truth is taken around the trouble alone.
begin quota -p CPUQuota=200% sha256sum /dev/zero
sleep 1
echo '20000 100000' >"$cgroup/cpu.max"
sleep 3
echo max >"$cgroup/cpu.max"
sleep 0.5
end "$(sed -n 's/^throttled_usec //p' "$cgroup/cpu.stat")"

# Pressure is an average over the CPUs that a cgroup used, so on one CPU it is the stall's length.
begin squeezed -p MemoryHigh=16M -p CPUAffinity=1 sh -c 'timeout -s KILL 9 tail /dev/zero; sleep 600'
sleep 10
end "$(sed -n 's/^some.*total=//p' "$cgroup/memory.pressure")"

begin doomed-by-memory -p MemoryMax=16M sh -c 'sleep 1; exec tail /dev/zero'
while [ -d "/proc/$pid" ]; do sleep 0.2; done
end 0

begin frozen sleep 600
read -r before _ </proc/uptime
echo 1 >"$cgroup/cgroup.freeze"
sleep 2
echo 0 >"$cgroup/cgroup.freeze"
read -r after _ </proc/uptime
end $(((${after%.*}${after#*.} - ${before%.*}${before#*.}) * 10000))

# The victim is a unit that keeps one CPU busy, until another unit's script takes most of it.
cat >/run/rotate-logs <<'END'
#!/bin/bash
read -r _ before _ <"/proc/$1/schedstat"
while ((SECONDS < 10)); do gzip </etc/passwd >/dev/null; done
read -r _ after _ <"/proc/$1/schedstat"
echo $(((after - before) / 1000)) >/run/steady-delay
END
begin steady -p CPUAffinity=1 -p CPUWeight=10 sha256sum /dev/zero
sleep 3
since=$(date +%s.%N)
systemd-run --quiet --wait --unit rotate-logs -p CPUAffinity=1 /bin/bash /run/rotate-logs "$pid"
sleep 1
end "$(cat /run/steady-delay)"

perftape fetch -o incidents.ptape
