#!/bin/sh
# Runs a command where a real kubelet can do no harm: in namespaces and cgroups of its own, with no way
# out and with the kernel's settings read-only. Needs root. It has been run under cgroup v1 only.
set -eu

hierarchies() { awk '$3 == "cgroup" || $3 == "cgroup2" { print $2, $3, $4 }' /proc/self/mounts; }

if [ "${1:-}" = --inside ]; then
    shift
    found=$(hierarchies)
    for dir in /run /var/lib /var/log; do mount -t tmpfs private "$dir"; done
    mount -t sysfs -o ro sys /sys
    # Mounted afresh, each hierarchy has our own cgroup as its root.
    mount -t tmpfs cgroups /sys/fs/cgroup
    echo "$found" | while read -r dir type options; do
        mkdir -p "$dir"
        mount -t "$type" -o "$options" cgroup "$dir"
    done
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    # The kubelet insists on writing these, and on reading the kernel's log.
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        cat "/proc/sys/$setting" >"/run/${setting##*/}"
        mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
    done
    mkfifo /run/kmsg
    # Held open, or opening it to read would block.
    exec 3<>/run/kmsg
    mount --bind /run/kmsg /dev/kmsg
    mount --make-rshared /
    ip link set lo up
    # The API server's address as pods know it, and the node's.
    ip address add 10.96.0.1/32 dev lo
    ip address add 10.97.0.1/32 dev lo
    # This shell stays as pid 1, to reap; when it exits, everything here is killed.
    CONFINED=1 TMPDIR=/var/lib "$@"
    exit
fi

cgroups=$(hierarchies | while read -r dir type options; do
    if [ "$type" = cgroup2 ]; then
        own=$(sed -n 's/^0:://p' /proc/self/cgroup)
    else
        own=$(awk -F: -v options=",$options," '$2 != "" && index(options, "," $2 ",") { print $3 }' /proc/self/cgroup)
    fi
    echo "$dir${own%/}/glovebox-test-$$"
done)
# shellcheck disable=SC2086
trap 'sleep 1; find $cgroups -depth -type d -exec rmdir {} +' EXIT
for cgroup in $cgroups; do
    mkdir "$cgroup"
    for file in cpuset.cpus cpuset.mems; do
        [ ! -e "$cgroup/$file" ] || cat "$cgroup/../$file" >"$cgroup/$file"
    done
done
# shellcheck disable=SC2016
sh -ec 'for cgroup in $1; do echo $$ >"$cgroup/cgroup.procs"; done; shift; exec "$@"' join "$cgroups" \
    unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc sh "$0" --inside "$@"
