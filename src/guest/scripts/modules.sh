# shellcheck shell=sh
# Swaps in the owner's own modules or NVIDIA's installer. Runs as root: prepare, or load PATH...
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
uploads=/var/lib/glovebox/upload
if [ "$1" = prepare ]; then
    rm -rf "$uploads"
    mkdir -p "$uploads"
    echo "free: $(df -Pk "$uploads" | awk 'NR == 2 { print $4 }')"
    exit
fi
shift
# So that the sampling of activity does not run nvidia-smi meanwhile.
exec 9>/run/glovebox/gpu.lock
flock -w 30 9 || true
work=$(mktemp -d)
trap 'rm -rf "$work" "$uploads"' EXIT
mark="glovebox: loading modules ($$)"
echo "<7>$mark" >/dev/kmsg

fail() {
    dmesg | sed "1,/$mark/d" | tail -n 30 | sed 's/^/quote: /'
    echo "$*" >&2
    exit 1
}

unload() {
    [ -e "/sys/module/$1/initstate" ] || return 0
    for holder in "/sys/module/$1"/holders/*; do [ ! -e "$holder" ] || (unload "${holder##*/}"); done
    echo "step: unloading $1"
    rmmod "$1" || fail "$1 is in use; end the programs that have the GPU open (sudo fuser -v /dev/nvidia*)"
}

release_gpus() {
    systemctl stop nvidia-persistenced nvidia-fabricmanager nvidia-dcgm 2>/dev/null || true
    unload nouveau
    unload nvidia
}

# Those of the set that it depends on come first, and the rest from the guest's own.
load() {
    [ ! -e "/sys/module/$1/initstate" ] || return 0
    [ -L "$work/$1" ] || { modprobe "$1" || fail "the module $1, which yours needs, does not load"; return; }
    file=$(readlink "$work/$1")
    for needed in $(modinfo -F depends "$file" | tr ,- ' _'); do (load "$needed"); done
    # insmod does not read modprobe.d, where the profiling option is.
    modprobe -c | awk -v name="$1" '/^# End of configuration/ { exit } $1 == "options" && $2 == name { $1 = $2 = ""; print }' |
        xargs insmod "$file" ||
        fail "$1 did not load; it was built for $(modinfo -F vermagic "$file" | cut -d' ' -f1), and the guest runs $(uname -r)"
    echo "loaded: $1 $(modinfo -F version "$file")"
}

for path in "$@"; do [ -e "$path" ] || fail "the guest has no $path"; done
case $1 in *.run)
    release_gpus
    echo "step: running NVIDIA's installer, which takes a few minutes"
    sh "$1" --silent --no-questions --ui=none --no-nouveau-check >&2 ||
        fail "the installer failed; its log is /var/log/nvidia-installer.log in the guest"
    modprobe nvidia || fail "the driver is installed, but does not load"
    echo "loaded: nvidia $(cat /sys/module/nvidia/version)"
    exit
    ;;
esac

for path in "$@"; do find "$(readlink -f "$path")" -type f \( -name '*.ko' -o -name '*.ko.*z*' \); done >"$work/.files"
[ -s "$work/.files" ] || fail "no built module (.ko) is there"
while read -r file; do
    name=$(modinfo -F name "$file") || name=
    [ -n "$name" ] || fail "${file##*/} is not a kernel module"
    ln -sf "$file" "$work/$name"
done <"$work/.files"
[ ! -L "$work/nvidia" ] || release_gpus
for module in "$work"/*; do unload "${module##*/}"; done
for module in "$work"/*; do
    case ${module##*/} in
    # Built with the rest, but it loads only beside Mellanox's own InfiniBand stack.
    nvidia_peermem) (load nvidia_peermem) >/dev/null 2>&1 || echo "note: nvidia_peermem is left out" ;;
    *) load "${module##*/}" ;;
    esac
done
