#!/usr/bin/busybox sh
# shellcheck shell=dash
# Brings the guest up. Under emulation each new program costs a good part of a second, so this
# keeps to BusyBox's built-in commands where it can.
set -e
export PATH=/usr/sbin:/usr/bin:/usr/local/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs -o mode=755 run /run
mkdir -p /dev/pts /dev/shm /run/sshd /run/seed
mount -t devpts -o gid=5,mode=620 pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
acpid -a /etc/acpi.map.conf

mount -t vfat -o ro "$(findfs LABEL=CIDATA)" /run/seed
eval "$(sed 1d /run/seed/user-data | jq -r -f /etc/seed.jq)"
umount /run/seed
: "${host:?}" "${user:?}" "${uid:?}" "${sudo:?}" "${keys?}" "${host_key:?}" "${boot:?}"

# QEMU's user network always hands out these addresses.
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2

hostname "$host"
[ ! -e /var/lib/glovebox/renew.sh ] || sh /var/lib/glovebox/renew.sh
echo "$boot" >/run/boot.sh
sh /run/boot.sh
if ! grep -q "^$user:" /etc/passwd; then
    echo "$user:x:$uid:" >>/etc/group
    echo "$user:*:::::::" >>/etc/shadow
    echo "$user $sudo" >/etc/sudoers.d/glovebox
    echo "$user:x:$uid:$uid::/home/$user:/bin/bash" >>/etc/passwd
fi
# The first boot of a lease.
if [ ! -s /etc/ssh/ssh_host_ed25519_key ]; then
    printf '127.0.0.1 localhost\n::1 localhost\n127.0.1.1 %s\n' "$host" >/etc/hosts
    # A home that is there already is the workspace's, or stands in for it.
    [ -d "/home/$user" ] || { cp -r /etc/skel "/home/$user" && chown -R "$uid:$uid" "/home/$user"; }
    file="/home/$user/.ssh/authorized_keys"
    mkdir -p "${file%/*}" || true
    echo "$keys" | while read -r key; do grep -qsxF -e "$key" "$file" || echo "$key" >>"$file"; done || true
    chown "$uid:$uid" "${file%/*}" "$file" || true
    (umask 077 && echo "$host_key" >/etc/ssh/ssh_host_ed25519_key)
    sync
fi
printf '#!/bin/sh\nexec /usr/bin/busybox login -f %s\n' "$user" >/run/autologin
chmod +x /run/autologin

/usr/sbin/sshd -h /etc/ssh/ssh_host_ed25519_key -o UsePAM=no -o PerSourcePenalties=no \
    -o PasswordAuthentication=no
nice resize2fs /dev/vda >/dev/null 2>&1 &
[ ! -e /run/glovebox/setting-up ] || setsid /usr/local/sbin/glovebox-setup >/dev/null 2>&1 </dev/null &
