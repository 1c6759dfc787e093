# shellcheck shell=sh
# Boots kernels through GRUB as Debian, Ubuntu and Fedora set it up. Runs as root: COMMAND ARGUMENT...
#
# Our entries are in custom.cfg, which their grub.cfg reads last. An entry is a file of five lines:
# id, release, image, initramfs and arguments. `once` is booted next, `kept` is the default, and
# `original` is the kernel that ran when this was first used.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
umask 022
dir=/var/lib/glovebox/kernels uploads=/var/lib/glovebox/upload
grub=grub
[ ! -e /boot/grub2/grub.cfg ] || grub=grub2

have() { command -v "$1" >/dev/null; }
step() { echo "step: $*"; }
fail() {
    echo "$*" >&2
    exit 1
}
field() { [ ! -e "$dir/$1" ] || sed -n "$2p" "$dir/$1"; }
running_id() { tr ' ' '\n' </proc/cmdline | sed -n 's/^glovebox\.boot=//p'; }

# No argument has a quote or a backslash in it.
for_grub() { for word in "$@"; do printf " '%s'" "$word"; done; }

initramfs_of() {
    for file in "/boot/initrd.img-$1" "/boot/initramfs-$1.img"; do [ ! -e "$file" ] || echo "$file"; done | head -n 1
}

begin() {
    grep -qs custom.cfg "/boot/$grub/grub.cfg" ||
        fail "this guest does not boot through GRUB; use an image that does, such as debian or ubuntu-24.04"
    [ ! -e "$dir/original" ] || return 0
    mkdir -p "$dir/owned" /boot/glovebox
    # Without whatever would hide a panic or reboot past it.
    tr ' ' '\n' </proc/cmdline | grep -Ev '^(BOOT_IMAGE=|initrd=|panic=|quiet$|rhgb$|$)' | tr -d "'\"\\\\" |
        while read -r word; do for_grub "$word"; done >"$dir/base"
    : >"$dir/arguments"
    printf '%s\n' original "$(uname -r)" "/boot/vmlinuz-$(uname -r)" "$(initramfs_of "$(uname -r)")" '' >"$dir/original"
}

menu_entry() {
    image=$("$grub-mkrelpath" "$(field "$1" 3)") initramfs=$(field "$1" 4) root=
    [ -n "$initramfs" ] || root=" root=PARTUUID=$(findmnt -no PARTUUID /)"
    echo "menuentry 'glovebox: $1' --id glovebox-$1 {"
    echo "  search --no-floppy --file --set=root '$image'"
    echo "  linux '$image'$(cat "$dir/base")$root$(cat "$dir/arguments")$(field "$1" 5) glovebox.boot=$(field "$1" 1)"
    [ -z "$initramfs" ] || echo "  initrd '$("$grub-mkrelpath" "$initramfs")'"
    echo "}"
}

write_menu() {
    {
        echo "# glovebox rewrites this file."
        echo "set timeout=0"
        [ ! -e "$(field once 3)" ] || menu_entry once
        if [ -e "$(field kept 3)" ]; then
            menu_entry kept
            echo "if [ \"\$boot_once\" != true ]; then"
            echo "  if search --no-floppy --file --set=found '$image'; then set default=glovebox-kept; fi"
            echo "fi"
        fi
    } >"/boot/$grub/custom.new"
    sync "/boot/$grub/custom.new"
    mv "/boot/$grub/custom.new" "/boot/$grub/custom.cfg"
}

# Keeps only the uploads that are running, the default, or named in its arguments.
prune() {
    rm -rf "$uploads" "$dir/once"
    for upload in /boot/glovebox/*; do
        case $* in *"$upload"*) continue ;; esac
        case ${upload##*/} in "$(running_id)" | "$(field kept 1)") ;; *) rm -rf "$upload" ;; esac
    done
    for record in "$dir"/owned/*; do
        release=${record##*/}
        case $release in '*' | "$(uname -r)" | "$(field kept 2)") continue ;; esac
        case $* in *"$release"*) continue ;; esac
        step "removing the earlier upload $release"
        if [ -s "$record" ] && have dpkg; then
            xargs dpkg --purge <"$record" >&2 || true
        elif [ -s "$record" ]; then
            xargs rpm --erase <"$record" >&2 || true
        fi
        ! have dkms || dkms status -k "$release" | sed 's/[,:].*//' | xargs -r -n 1 dkms remove -k "$release" >&2 || true
        rm -rf "/lib/modules/$release" "/usr/src/glovebox-$release" "/boot/config-$release" "$record"
    done
}

# Two kernels of one release would share their modules, and the one to fall back on must stay whole.
claim() {
    case $release in '' | *[!-+._~A-Za-z0-9]* | .*) fail "cannot tell the kernel's release" ;; esac
    if [ -d "/lib/modules/$release/kernel" ] && [ ! -e "$dir/owned/$release" ]; then
        fail "the guest already has a kernel $release of its own; boot that as guest:/boot/vmlinuz-$release, or build yours with a LOCALVERSION"
    fi
    if [ "$release" = "$(field kept 2)" ]; then
        echo "note: this replaces the modules of the kept $release, so the default is $(field original 2) again unless you gave --keep"
        cp "$dir/original" "$dir/kept"
    fi
    touch "$dir/owned/$release"
}

take_image() {
    [ "$(od -An -c -j514 -N4 "$1" | tr -d ' ')" = HdrS ] || fail "$1 is not an x86 kernel image (bzImage)"
    release=$(tail -c +$(($(od -An -tu2 -j526 -N2 "$1") + 513)) "$1" | head -c 200 | tr '\0 ' '\n' | head -n 1)
    mkdir -p "/boot/glovebox/$id"
    image=/boot/glovebox/$id/vmlinuz
    cp "$1" "$image"
}

take_tree() {
    [ -e "$1/arch/x86/boot/bzImage" ] || fail "$1 has no arch/x86/boot/bzImage; run make there first"
    take_image "$1/arch/x86/boot/bzImage"
    claim
    step "installing the modules of $release"
    modules=/lib/modules/$release
    rm -rf "$modules" "/usr/src/glovebox-$release"
    mkdir -p "$modules/kernel"
    if [ -e "$1/modules.order" ]; then
        sed 's/\.o$/.ko/' "$1/modules.order" >"$dir/modules"
        tar -C "$1" -cf "$dir/modules.tar" --verbatim-files-from -T "$dir/modules" || fail "some modules of $1 are not built; run make there first"
        tar -C "$modules/kernel" --no-same-owner -xf "$dir/modules.tar"
        sed 's|^|kernel/|' "$dir/modules" >"$modules/modules.order"
        rm "$dir/modules" "$dir/modules.tar"
    fi
    cp "$1"/modules.builtin* "$modules" 2>/dev/null || true
    [ ! -e "$1/.config" ] || cp "$1/.config" "/boot/config-$release"
    tree=$(cd "$1" && pwd)
    case $tree in "$uploads"/*)
        find "$tree" -name '*.ko' -delete
        mv "$tree" "/usr/src/glovebox-$release"
        tree=/usr/src/glovebox-$release
        ;;
    esac
    [ ! -e "$tree/Makefile" ] || ln -s "$tree" "$modules/build"
    depmod "$release"
}

take_packages() {
    if [ "$kind" = deb ]; then
        have dpkg || fail "this guest takes .rpm files, not .deb"
        list() { dpkg-deb --fsys-tarfile "$1" | tar -t; }
        new_name() { name=$(dpkg-deb -f "$1" Package) && { dpkg -s "$name" >/dev/null 2>&1 || echo "$name"; }; }
    else
        have rpm || fail "this guest takes .deb files, not .rpm"
        list() { rpm -qlp "$1"; }
        new_name() { name=$(rpm -qp "$1") && { rpm -q "$name" >/dev/null || echo "$name"; }; }
    fi
    release=$(for package in "$@"; do list "$package"; done |
        sed -n 's|.*/boot/vmlinuz-\([^/]*\)$|\1|p; s|.*/lib/modules/\([^/]*\)/vmlinuz$|\1|p' | sort -u)
    [ -n "$release" ] || fail "no kernel image is in these packages; newer kernels come as several, so give them all"
    [ "$(echo "$release" | wc -l)" = 1 ] || fail "these packages hold several kernels; give those of one"
    claim
    for package in "$@"; do new_name "$package"; done >>"$dir/owned/$release"
    # The distribution would make the newest kernel the default.
    [ -e "$dir/kept" ] || cp "$dir/original" "$dir/kept"
    write_menu
    step "installing $release"
    if [ "$kind" = deb ]; then
        # A driver that does not build fails the package's script, and need not stop the boot.
        DEBIAN_FRONTEND=noninteractive dpkg --install "$@" >&2 ||
            { apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq --no-remove --fix-broken install; } >&2 || true
    else
        rpm --install --oldpackage --force "$@" >&2 || dnf install -y "$@" >&2
    fi
    image=/boot/vmlinuz-$release
    [ -e "$image" ] || fail "the packages did not install"
    initramfs=$(initramfs_of "$release")
    [ -n "$initramfs" ] || depmod "$release"
}

rebuild_drivers() {
    have dkms && [ -n "$(dkms status)" ] && [ -e "$dir/owned/$release" ] || return 0
    if [ ! -e "/lib/modules/$release/build/Makefile" ]; then
        echo "note: DKMS cannot rebuild the driver without this kernel's headers"
        return
    fi
    step "rebuilding the driver with DKMS"
    [ "$kind" != tree ] || dkms status -k "$release" | sed 's/[,:].*//' | xargs -r -n 1 dkms remove -k "$release" >&2 || true
    dkms autoinstall -k "$release" >&2 || echo "note: the driver does not build for $release; see /var/lib/dkms in the guest"
}

make_initramfs() {
    [ -z "$initramfs" ] && [ -d "/lib/modules/$release" ] || return 0
    step "making an initramfs"
    mkdir -p "/boot/glovebox/$id"
    initramfs=/boot/glovebox/$id/initramfs
    if have mkinitramfs; then mkinitramfs -o "$initramfs" "$release"; else dracut --force "$initramfs" "$release"; fi >&2
}

command=$1
shift
case $command in
prepare) # PATH...
    begin
    prune "$@"
    write_menu
    mkdir -p "$uploads"
    echo "free: $(df -Pk "$uploads" | awk 'NR == 2 { print $4 }')"
    ! have dkms || [ -z "$(dkms status)" ] || echo "dkms: yes"
    ;;
install) # ID KIND ARGUMENT-COUNT ARGUMENT... PATH...
    id=$1 kind=$2 count=$3 arguments=" earlyprintk=ttyS0,115200" initramfs=
    shift 3
    while [ "$count" -gt 0 ]; do
        arguments=$arguments$(for_grub "$1") count=$((count - 1))
        shift
    done
    for path in "$@"; do [ -e "$path" ] || fail "the guest has no $path"; done
    [ "$kind" != image ] || [ ! -d "$1" ] || kind=tree
    case $kind in
    tree) take_tree "$1" ;;
    image) take_image "$1" && initramfs=$(initramfs_of "$release") ;;
    *) take_packages "$@" ;;
    esac
    rebuild_drivers
    make_initramfs
    printf '%s\n' "$id" "$release" "$image" "$initramfs" "$arguments" >"$dir/once"
    write_menu
    "$grub-reboot" glovebox-once
    rm -rf "$uploads"
    sync
    ;;
report)
    echo "id: $(running_id)"
    echo "release: $(uname -r)"
    if grep -qs 0x10de /sys/bus/pci/devices/*/vendor; then
        echo "gpus: yes"
        modprobe nvidia 2>/dev/null || true
    fi
    [ ! -e /sys/module/nvidia/version ] || echo "driver: $(cat /sys/module/nvidia/version)"
    ;;
keep)
    cp "$dir/once" "$dir/kept"
    write_menu
    sync
    ;;
arguments) # For every kernel, from the next boot on.
    if [ ! -e "/boot/$grub/grub.cfg" ]; then
        # Whoever boots it directly passes them.
        exit 0
    fi
    begin
    [ "$(for_grub "$@")" != "$(cat "$dir/arguments")" ] || exit 0
    if have grubby; then
        [ ! -s "$dir/arguments" ] || grubby --update-kernel=ALL --remove-args="$(cat "$dir/arguments")"
        [ $# = 0 ] || grubby --update-kernel=ALL --args="$(for_grub "$@")"
        for_grub "$@" >"$dir/arguments"
    else
        for_grub "$@" >"$dir/arguments"
        mkdir -p /etc/default/grub.d
        echo "GRUB_CMDLINE_LINUX_DEFAULT=\"\$GRUB_CMDLINE_LINUX_DEFAULT\$(cat $dir/arguments)\"" >/etc/default/grub.d/99-glovebox.cfg
        update-grub >&2
    fi
    write_menu
    mkdir -p /run/glovebox
    : >/run/glovebox/reboot-needed
    sync
    ;;
esac
