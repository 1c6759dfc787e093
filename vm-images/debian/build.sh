#!/bin/sh
# A self-booting UEFI disk, laid out like the stock cloud images: GRUB, systemd, cloud-init.
set -eu
recipe=$(dirname "$0")
# shellcheck source=vm-images/bootstrap.sh
. "$recipe/../bootstrap.sh"

mkdir -p early/etc/initramfs-tools/conf.d
printf 'MODULES=list\nCOMPRESS=zstd\n' >early/etc/initramfs-tools/conf.d/glovebox
mkdir -p early/usr/share/initramfs-tools/modules.d
printf '%s\n' virtio_pci virtio_blk virtio_scsi sd_mod ext4 crc32c pvpanic-mmio \
    >early/usr/share/initramfs-tools/modules.d/glovebox

# The generic kernel, since the cloud flavour has no DRM or I2C and GPU drivers need both.
# shellcheck disable=SC2016
bootstrap "systemd systemd-sysv systemd-resolved udev dbus kmod cloud-init cloud-guest-utils
    e2fsprogs fdisk openssh-server login sudo pciutils iproute2 procps less curl rsync zstd
    ca-certificates initramfs-tools xz-utils grub-efi-amd64-bin grub2-common linux-image-amd64" \
    --components="main contrib non-free non-free-firmware" \
    --setup-hook='cp -r early/. "$1"'

bake

step "configuring the guest"
ln -s ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
put /etc/fstab <<'EOF'
LABEL=root / ext4 defaults 0 0
LABEL=ESP /boot/efi vfat umask=0077,noauto,nofail,x-systemd.automount 0 0
EOF
put /etc/systemd/network/50-dhcp.network <<'EOF'
[Match]
Name=en*

[Network]
DHCP=ipv4
LinkLocalAddressing=no
IPv6AcceptRA=no
EOF
put /etc/cloud/cloud.cfg.d/90-glovebox.cfg <<'EOF'
datasource_list: [NoCloud]
network: {config: disabled}
# Each of these starts programs, for a console that nobody reads the fingerprints from.
no_ssh_fingerprints: true
ssh: {emit_keys_to_console: false}
locale: false
EOF
chroot root systemctl enable systemd-networkd.service
chroot root systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer \
    e2scrub_reap.service ldconfig.service systemd-hwdb-update.service systemd-firstboot.service \
    grub-common.service systemd-binfmt.service modprobe@drm.service modprobe@efi_pstore.service \
    getty@tty1.service getty-static.service systemd-journal-catalog-update.service systemd-update-done.service
# They run at boot and again at each daemon-reload, and look for what no sandbox has.
mkdir -p root/etc/systemd/system-generators
for generator in ssh gpt-auto hibernate-resume tpm2 system-update rc-local; do
    ln -s /dev/null "root/etc/systemd/system-generators/systemd-$generator-generator"
done
# q35 has these devices whether or not they are wanted. modprobe still loads any of them by name.
printf 'blacklist %s\n' ahci lpc_ich iTCO_wdt i2c_i801 pcspkr psmouse serio_raw joydev powernow_k8 cfg80211 |
    put /etc/modprobe.d/glovebox-unused.conf

step "installing GRUB"
cmdline="console=ttyS0,115200"
kernel=$(basename root/boot/vmlinuz-*)
put /etc/default/grub <<EOF
GRUB_DEFAULT=saved
GRUB_TIMEOUT=0
GRUB_DISTRIBUTOR=Debian
GRUB_CMDLINE_LINUX="$cmdline"
GRUB_TERMINAL=console
EOF
# update-grub needs a real disk. The guest's first kernel install replaces this file with its own.
put /boot/grub/grub.cfg <<EOF
set timeout=0
load_env
if [ "\$next_entry" ]; then
    set default="\$next_entry"
    set boot_once=true
    set next_entry=
    save_env next_entry
fi
menuentry Debian {
    linux /boot/$kernel root=LABEL=root rw $cmdline
    initrd /boot/initrd.img-${kernel#vmlinuz-}
}
if [ -f \$prefix/custom.cfg ]; then source \$prefix/custom.cfg; fi
EOF
put /tmp/early.cfg <<'EOF'
search --no-floppy --label root --set=root
set prefix=($root)/boot/grub
EOF
mkdir -p root/boot/efi root/boot/grub/x86_64-efi
cp root/usr/lib/grub/x86_64-efi/*.mod root/usr/lib/grub/x86_64-efi/*.lst root/boot/grub/x86_64-efi
chroot root grub-editenv /boot/grub/grubenv create
chroot root grub-mkimage -O x86_64-efi -c /tmp/early.cfg -p /boot/grub -o /tmp/BOOTX64.EFI \
    part_gpt ext2 search search_label normal linux
mv root/tmp/BOOTX64.EFI .
rm root/tmp/early.cfg

step "writing the disk"
mkfs.vfat -C -F32 -n ESP esp.img $((64 * 1024))
mmd -i esp.img ::EFI ::EFI/BOOT
mcopy -i esp.img BOOTX64.EFI ::EFI/BOOT/
size=$(($(du -sm root | cut -f1) * 5 / 4 + 1024))
truncate -s $((size + 66))M disk.raw
# The root is the first partition by number, as in the stock images, and the last by place, so that it can grow.
sfdisk --quiet disk.raw <<EOF
label: gpt
disk.raw15: start=1MiB, size=64MiB, type=uefi
disk.raw1: start=65MiB, size=${size}MiB, type=linux
EOF
dd if=esp.img of=disk.raw bs=1M seek=1 conv=notrunc,sparse status=none
mke2fs -q -t ext4 -L root -d root -E offset=$((65 * 1024 * 1024)) disk.raw "${size}M"
qemu-img convert -f raw -O qcow2 disk.raw out/disk
