# shellcheck shell=sh
# Sends the root disk as it is at one moment. Runs as root, with the text of renew.sh as its argument.
#
# It freezes the root, and prints "KEY: VALUE" lines up to "end: yes", from which the client works out what to copy.
# Then it reads lines of "FIRST COUNT", in mebibytes, and sends those parts of the disk through zstd.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
export LC_ALL=C
state=/var/lib/glovebox dir=/run/glovebox/saving
# For how many seconds nothing may be sent before the root is thawed.
patience=60

fail() {
    echo "$*" >&2
    exit 1
}

for program in zstd dumpe2fs debugfs fsfreeze; do
    command -v $program >/dev/null || fail "the guest has no $program; install the packages zstd, e2fsprogs and util-linux there"
done
kind=$(findmnt -no FSTYPE /)
[ "$kind" = ext4 ] || fail "its root is $kind, and only ext4 can be saved; use a Debian or Ubuntu image"
! grep -v '^/dev/zram' /proc/swaps | grep -q '^/' || fail "it swaps to disk, and that would be saved too; run 'sudo swapoff -a' there"
part=$(readlink -f "/sys/dev/block/$(mountpoint -d /)")
disk=$part
[ ! -e "$part/partition" ] || disk=${part%/*}
[ -e "$disk/device" ] || fail "its root is not on a plain disk or partition, as those of the cloud images are"
device=/dev/${part##*/}

mkdir -p "${dir%/*}"
mkdir "$dir" 2>/dev/null || fail "it is being saved already; try again in a minute"
: >"$dir/beat"
# In a session of its own, so that the root is thawed whatever becomes of this script, of sshd and of the client.
# shellcheck disable=SC2016
setsid sh -c 'dir=$1 main=$2 patience=$3 silent=0
    while [ -d "/proc/$main" ] && [ $silent -lt "$patience" ]; do
        silent=$((silent + 1))
        [ ! -s "$dir/beat" ] || { silent=0 && : >"$dir/beat"; }
        sleep 1
    done
    kill -KILL "$main"
    while [ -d "/proc/$main" ] && ! grep -q "^State:.Z" "/proc/$main/status"; do sleep 1; done
    [ ! -e "$dir/frozen" ] || xargs -r -d "\n" -n 1 fsfreeze -u <"$dir/frozen"
    [ ! -s "$dir/id" ] || mv -T "$dir/root/var/log/journal/saving" "$dir/root/var/log/journal/$(cat "$dir/id")"
    umount -l "$dir/root"
    rmdir "$dir/root"
    rm -f "$dir"/*
    rmdir "$dir"' watchdog "$dir" $$ $patience </dev/null >/dev/null 2>&1 &
beat() { echo . >"$dir/beat"; }
# Noted first, so that the watchdog knows of it wherever this is killed.
freeze() {
    echo "$1" >>"$dir/frozen"
    fsfreeze -f "$1" || { sed -i '$d' "$dir/frozen" && fail "its $1 cannot be frozen"; }
}
thaw() { [ ! -e "$dir/frozen" ] || { xargs -r -d '\n' -n 1 fsfreeze -u <"$dir/frozen" && rm "$dir/frozen"; }; }
trap thaw EXIT
trap 'exit 1' HUP INT PIPE TERM

# Without what is mounted on it, so that nothing is hidden and nothing of the workspace is found.
mkdir "$dir/root"
mount --bind --make-private / "$dir/root"
cd "$dir/root"

# private FIND-ACTION...: the files that stay behind. docs/starting.md has this list too.
private() {
    for path in etc/ssh/ssh_host_* etc/ssh/glovebox-keys var/lib/cloud \
        var/lib/dbus/machine-id var/lib/systemd/random-seed var/lib/systemd/credential.secret \
        etc/apt/apt.conf.d/90glovebox-proxy etc/profile.d/glovebox-web.sh etc/ssh/sshd_config.d/11-glovebox-web.conf \
        etc/systemd/system/*.service.d/glovebox-web.conf ".$state/lease" ".$state/user-data" ".$state/done-before" \
        usr/local/sbin/glovebox-setup etc/nvidia/ClientConfigToken \
        var/log var/crash swapfile swap.img; do
        [ ! -e "$path" ] || find "$path" -type f "$@"
    done
    { cut -d: -f6 etc/passwd && printf '/%s\n' home/*; } | sort -u | while read -r home; do
        for path in ".$home"/.ssh ".$home"/.*_history ".$home"/.docker/config.json ".$home"/.kube ".$home"/.aws ".$home"/.netrc; do
            # Any of these, or a file in one, may be a link into somebody's dotfiles.
            for own in "$path" "$path"/*; do
                [ -L "$own" ] || [ "$own" = "$path" ] || continue
                [ -L "$own" ] || [ -e "$own" ] || continue
                real=$(readlink -f "$own") || continue
                [ ! -e ".${real#"$dir/root"}" ] || find ".${real#"$dir/root"}" -type f "$@"
            done
        done
    done
    # A link there to a file elsewhere must not blank that.
    find tmp var/tmp -type f -links 1 "$@"
}

# The name of this folder is the machine id, and a name cannot be zeroed in the copy. The watchdog gives it back.
if id=$(grep -s . etc/machine-id) && [ -d "var/log/journal/$id" ]; then
    rm -rf var/log/journal/saving
    echo "$id" >"$dir/id"
    mv -T "var/log/journal/$id" var/log/journal/saving
fi

mkdir -p "$state"
printf '%s\n' "$1" >"$state/renew.sh"
sh "$state/renew.sh" install
private -printf '/%p\0' >"$state/blanked" 2>/dev/null || true
# Most of the waiting is here, where the watchdog is not to take it for a fault.
sync &
while kill -0 $! 2>/dev/null; do beat && sleep 0.1; done
freeze /
# Ubuntu has /boot on a partition of its own.
for other in "$disk"/*/partition; do
    other=${other%/*}
    [ "$other" = "$part" ] || ! mounted=$(findmnt -nf -t ext4 -o TARGET -S "/dev/${other##*/}") || freeze "$mounted"
done
beat

echo "disk: $(cat "$disk/size")"
for other in "$disk"/*/partition; do
    [ ! -e "$other" ] || echo "partition: $(cat "${other%/*}/start") $(cat "${other%/*}/size")"
done
[ "$part" = "$disk" ] || echo "root: $(cat "$part/start")"
dumpe2fs "$device" >"$dir/listing" 2>"$dir/errors" || fail "cannot read its root: $(tail -n 1 "$dir/errors")"
sed 's/^/fs: /' "$dir/listing"
sed -n 's/^Journal inode: *//p' "$dir/listing" >"$dir/journal"
beat

# extents KEY: those of the inodes that standard input names.
extents() {
    sed 's/.*/ex -l <&>/' | debugfs -f - "$device" >"$dir/listing" 2>"$dir/errors"
    ! sed 1d "$dir/errors" | grep . >&2 || fail "cannot tell where its private files are"
    sed -n "s/^ *[0-9]/$1: &/p" "$dir/listing"
}
{
    private -printf '%i\n'
    [ ! -f etc/machine-id ] || stat -c %i etc/machine-id
    # A file that is deleted but still open keeps its blocks.
    { find -L /proc/[0-9]*/fd -maxdepth 1 -type f -links 0 -printf '%D %i\n' 2>/dev/null || true; } | sed -n "s/^$(stat -c %d .) //p"
} >"$dir/inodes"
beat
extents journal <"$dir/journal"
extents private <"$dir/inodes"
echo "end: yes"

while read -r first count; do
    beat
    dd if="/dev/${disk##*/}" iflag=direct bs=1M skip="$first" count="$count" status=none || : >"$dir/failed"
done | zstd -1 -q -c
[ ! -e "$dir/failed" ] || fail "cannot read its disk"
thaw || fail "somebody thawed its root meanwhile, so the copy may be torn"
