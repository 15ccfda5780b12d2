#!/bin/sh
# Stalls that need cgroup v2 and systemd, under the installed unit. For each it leaves a line in
# incidents.truth: a name, the window, and the microseconds that the kernel counted.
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

pressure() { sed -n 's/^some.*total=//p' "$cgroup/$1.pressure"; }

# These two units outlast their trouble, so that their counters can still be read.
begin quota -p CPUQuota=20% sh -c 'timeout 3 yes >/dev/null; exec sleep 600'
sleep 4
end "$(sed -n 's/^throttled_usec //p' "$cgroup/cpu.stat")"

begin squeezed -p MemoryHigh=16M sh -c 'timeout -s KILL 3 tail /dev/zero; exec sleep 600'
sleep 4
end "$(pressure memory)"

begin doomed-by-memory -p MemoryMax=16M sh -c 'sleep 1; exec tail /dev/zero'
while [ -d "/proc/$pid" ]; do sleep 0.2; done
end 0

begin frozen sleep 600
before=$(date +%s%6N)
echo 1 >"$cgroup/cgroup.freeze"
sleep 2
echo 0 >"$cgroup/cgroup.freeze"
end $(($(date +%s%6N) - before))

# The victim is a unit that keeps one CPU busy, until another unit's script takes most of it.
cat >/run/rotate-logs <<'END'
#!/bin/bash
while ((SECONDS < 5)); do gzip </etc/passwd >/dev/null; done
END
begin steady -p CPUAffinity=1 -p CPUWeight=10 sha256sum /dev/zero
sleep 3
since=$(date +%s.%N)
before=$(cut -d' ' -f2 "/proc/$pid/schedstat")
systemd-run --quiet --wait --unit rotate-logs -p CPUAffinity=1 /bin/bash /run/rotate-logs
delay=$(($(cut -d' ' -f2 "/proc/$pid/schedstat") - before))
sleep 1
end $((delay / 1000))

perftape fetch -o incidents.ptape
