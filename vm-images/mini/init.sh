#!/bin/busybox sh
# shellcheck shell=dash
# The initramfs: loads the drivers, then hands over to the disk.
set -e
for module in /modules/*.ko; do /bin/busybox insmod "$module"; done
/bin/busybox mount -t devtmpfs dev /dev
/bin/busybox mount -t ext4 -o noinit_itable /dev/vda /root
/bin/busybox mount --move /dev /root/dev
exec /bin/busybox switch_root /root /usr/bin/busybox init
