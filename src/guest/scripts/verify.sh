# shellcheck shell=sh
# What `glovebox verify` asks of a guest. It answers in lines of "KEY: VALUE".
set -eu
mark=/workspace/.glovebox-verify

case $1 in
describe)
    echo "kernel: $(uname -r)"
    # With the start of the first process, which tells a container's boots apart too.
    echo "boot: $(cat /proc/sys/kernel/random/boot_id) $(cut -d' ' -f22 /proc/1/stat)"
    [ ! -e "$mark" ] || echo "mark: $(cat "$mark")"
    for device in /sys/bus/pci/devices/*; do
        ! grep -qs ^0x03 "$device/class" || echo "gpu: $(cat "$device/vendor"):$(cat "$device/device")"
    done
    nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null | sed -n 's/^GPU-/uuid: &/p'
    ;;
write)
    grep -q ' /workspace ' /proc/mounts || { echo "/workspace is not mounted" >&2 && exit 1; }
    echo "$2" >"$mark"
    sync
    ;;
connect)
    # shellcheck disable=SC2016
    connect() { LC_ALL=C timeout 4 bash -c ': <"/dev/tcp/$0/$1"' "$@" 2>&1; }
    # A refusal from our own loopback shows that the probe works, so that a later failure means something.
    connect 127.0.0.1 1 | grep -q refused || exit 0
    if connect "$2" "$3" >/dev/null; then echo "connection: open"; else echo "connection: closed"; fi
    ;;
esac
