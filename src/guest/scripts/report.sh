# shellcheck shell=sh
# Prints what `glovebox check` judges, as lines of "KEY: VALUE". With `wait`, it first follows set-up to its end.
# With `settle`, it only waits for a first set-up that is under way.
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
state=/var/lib/glovebox shown=0

is_setting_up() {
    if [ -d /run/cloud-init ] && [ ! -e /run/cloud-init/disabled ]; then
        [ ! -e /run/cloud-init/result.json ]
    else
        [ -e /run/glovebox/setting-up ]
    fi
}

# tag KEY FILE
tag() { [ ! -r "$2" ] || while IFS= read -r line || [ -n "$line" ]; do printf '%s: %s\n' "$1" "$line"; done <"$2"; }

[ "${1:-}" != settle ] || [ ! -e "$state/setup-done" ] || exit 0
while [ -n "${1:-}" ] && is_setting_up; do
    count=0
    [ ! -e "$state/setup-steps" ] || while IFS= read -r line; do
        count=$((count + 1))
        [ "$count" -le "$shown" ] || { echo "$line" && shown=$count; }
    done <"$state/setup-steps"
    sleep 1
done
[ "${1:-}" != settle ] || exit 0

if is_setting_up; then
    echo "setup: running"
elif [ -e "$state/setup-steps" ] && [ ! -e "$state/setup-done" ]; then
    echo "setup: interrupted"
fi
tag failure "$state/setup-failures"
tag warning /run/glovebox/warnings
tag cloud-init /run/cloud-init/result.json
tag release /proc/sys/kernel/osrelease
tag cmdline /proc/cmdline
tag paranoid /proc/sys/kernel/perf_event_paranoid
tag driver /sys/module/nvidia/version
tag parameter /proc/driver/nvidia/params
tag mount /proc/mounts
for device in /sys/bus/pci/devices/*; do
    [ -e "$device" ] || continue
    read -r vendor <"$device/vendor" && read -r id <"$device/device" && read -r class <"$device/class"
    case $vendor in 0x1af4 | 0x1b36) continue ;; esac
    driver=-
    [ ! -e "$device/driver" ] || driver=$(cd -P "$device/driver" && echo "${PWD##*/}")
    # Each region that is in use has flags; one that got no address starts at zero.
    unassigned=0 region=0
    while read -r start _ flags && [ $((region += 1)) -le 6 ]; do
        [ "$flags" = 0x0000000000000000 ] || [ "$start" != 0x0000000000000000 ] || unassigned=$((unassigned + 1))
    done <"$device/resource"
    echo "device: ${device##*/} ${vendor#0x}:${id#0x} $class $driver $unassigned"
    [ "$vendor" != 0x10de ] || nvidia=yes
done
if [ -n "${nvidia:-}" ]; then
    [ ! -e /sys/module/nvidia ] || timeout 60 nvidia-smi -q 2>&1 |
        sed -En 's/^ *License Status *: */licence: /p; /^licence: /!s/^ *(.*(Failed|No devices|State +: In Progress).*)/smi: \1/p'
    { sudo -n dmesg || dmesg; } 2>/dev/null | grep -E 'NVRM|nvidia' | tail -n 200 | sed 's/^/log: /'
fi
echo "end: yes"
