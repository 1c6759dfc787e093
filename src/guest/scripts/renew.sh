# shellcheck shell=sh
# Runs before cloud-init at every boot. On a root disk that was kept or saved, it clears away what belonged to the
# lease before. It goes by the serial number of the seed disk, which any kernel that has found its root can read.
# With `install`, it has itself run from the next boot on.
state=/var/lib/glovebox

if [ "${1:-}" = install ]; then
    [ -d /run/systemd/system ] || exit 0
    mkdir -p /etc/systemd/system/cloud-init-local.service.d
    printf '%s\n' '[Service]' "ExecStartPre=-/bin/sh $state/renew.sh" >/etc/systemd/system/cloud-init-local.service.d/glovebox.conf
    exit
fi

lease='' known=''
for file in /sys/block/vd*/serial; do
    serial=
    [ ! -e "$file" ] || read -r serial <"$file"
    case $serial in lease-*) lease=$serial ;; esac
done
[ ! -e "$state/lease" ] || read -r known <"$state/lease"
[ -n "$lease" ] && [ "$lease" != "$known" ] || exit 0

if [ -z "$known" ]; then
    # A saved image, in which these files are all zeros.
    [ ! -e "$state/blanked" ] || xargs -0 rm -f <"$state/blanked"
elif [ -d /var/lib/cloud/instance/sem ]; then
    mkdir -p "$state/done-before"
    cp /var/lib/cloud/instance/sem/config_* "$state/done-before"
fi
rm -rf /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/data /var/lib/cloud/scripts/per-instance/glovebox \
    /etc/ssh/ssh_host_* /etc/ssh/glovebox-keys /usr/local/sbin/glovebox-setup /etc/nvidia/ClientConfigToken/glovebox.tok \
    /etc/apt/apt.conf.d/90glovebox-proxy /etc/profile.d/glovebox-web.sh /etc/sudoers.d/glovebox-web \
    /etc/ssh/sshd_config.d/11-glovebox-web.conf /etc/systemd/system/*.service.d/glovebox-web.conf \
    "$state"/setup-* "$state/workspace-seen" "$state/arguments-tried" "$state/blanked"
! grep -qs x-glovebox /etc/fstab || sed -i /,x-glovebox/d /etc/fstab
