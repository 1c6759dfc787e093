#!/bin/sh
# The quickest guest with a real sshd and sudo: no firmware, boot loader, systemd or cloud-init.
set -eu
recipe=$(dirname "$0")
# shellcheck source=vm-images/bootstrap.sh
. "$recipe/../bootstrap.sh"

# The kernel is unpacked rather than installed, which would bring udev and initramfs-tools.
# shellcheck disable=SC2016
bootstrap "busybox-static openssh-server sudo kmod jq e2fsprogs rsync zstd ca-certificates" \
    --customize-hook='chroot "$1" sh -ec "cd /tmp
        apt-get download \$(apt-cache depends linux-image-cloud-amd64 | sed -n \"s/ *Depends: //p\")
        dpkg-deb -x linux-image-*.deb kernel && cp -a kernel/usr/lib/modules /usr/lib/
        cp -a kernel/boot/. /boot && rm -r kernel linux-image-*.deb"'

bake

step "configuring the guest"
release=$(ls root/usr/lib/modules)
chroot root depmod "$release"
mv "root/boot/vmlinuz-$release" out/kernel
for applet in $(chroot root busybox --list); do
    [ -e "root/usr/bin/$applet" ] || [ -e "root/usr/sbin/$applet" ] ||
        ln -s /usr/bin/busybox "root/usr/local/bin/$applet"
done
install -m 755 "$recipe/boot.sh" root/etc/boot.sh
install -m 644 "$recipe/seed.jq" root/etc/seed.jq
echo 'nameserver 10.0.2.3' | put /etc/resolv.conf
echo 'PWRF power' | put /etc/acpi.map.conf
printf '#!/bin/sh\nexec busybox poweroff\n' | put /etc/acpi/power
chmod +x root/etc/acpi/power
put /etc/inittab <<'EOF'
::sysinit:/etc/boot.sh
ttyS0::respawn:/usr/bin/busybox getty -n -l /run/autologin 115200 ttyS0 vt220
::ctrlaltdel:/usr/bin/busybox reboot
::shutdown:/usr/bin/sh /run/glovebox/stop.sh
::shutdown:/usr/bin/busybox sync
::shutdown:/usr/bin/busybox umount -a -r
EOF

step "writing the initramfs"
mkdir -p initrd/bin initrd/dev initrd/modules initrd/root
cp root/usr/bin/busybox initrd/bin/
chroot root modprobe --set-version "$release" --show-depends --all \
    virtio_pci virtio_blk virtio_net virtio-rng ext4 vfat nls_cp437 nls_ascii evdev button pvpanic-mmio |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >modules.txt
order=100
while read -r module; do
    order=$((order + 1))
    chroot root busybox xzcat "$module" >"initrd/modules/$order.ko"
done <modules.txt
install -m 755 "$recipe/init.sh" initrd/init
(cd initrd && find . | ../root/usr/bin/busybox cpio -o -H newc) >out/initrd

step "writing the disk"
mke2fs -q -t ext4 -L root -d root disk.raw "$(($(du -sm root | cut -f1) * 5 / 4 + 700))M"
qemu-img convert -f raw -O qcow2 disk.raw out/disk
