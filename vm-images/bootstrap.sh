# shellcheck shell=sh
# Shared by the recipes, which run as root in an empty directory and leave their image in ./out.

step() { echo "step: $*"; }

# bootstrap PACKAGES [MMDEBSTRAP-OPTION...]: makes a Debian 13 tree in ./root.
bootstrap() {
    packages=$1
    shift
    step "installing Debian's packages"
    # In a mount namespace of its own, so that an interrupted build leaves nothing mounted.
    unshare --mount mmdebstrap --mode=root --variant=apt --architectures=amd64 --include="$packages" \
        --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --aptopt='Acquire::Retries "3"' \
        --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        "$@" trixie root ${GLOVEBOX_DEBIAN_MIRROR:+"$GLOVEBOX_DEBIAN_MIRROR"}
    # Nothing that identifies the build machine or the image may reach a guest.
    rm -f root/etc/ssh/ssh_host_* root/etc/resolv.conf root/var/lib/dbus/machine-id
    : >root/etc/machine-id
    echo localhost >root/etc/hostname
    printf '127.0.0.1 localhost\n::1 localhost\n' >root/etc/hosts
    mkdir out
}

# put PATH: writes standard input to PATH in the tree.
put() {
    mkdir -p "root$(dirname "$1")"
    cat >"root$1"
}

# Runs the script that a first boot would, if `image build` was given a driver or tools.
bake() {
    [ -e ../bake.sh ] || return 0
    cp ../bake.sh root/tmp/bake.sh
    cp -L /etc/resolv.conf root/etc/resolv.conf
    # The builder's own authorities serve for the downloads, and are not left in the image.
    cat /etc/ssl/certs/ca-certificates.crt ../authorities.pem >root/tmp/authorities.pem
    echo 'Acquire::https::CaInfo "/tmp/authorities.pem";' >root/tmp/apt.conf
    printf '#!/bin/sh\nexit 101\n' | put /usr/sbin/policy-rc.d
    chmod +x root/usr/sbin/policy-rc.d
    unshare --mount --pid --fork sh -ec 'mount -t proc proc root/proc
        APT_CONFIG=/tmp/apt.conf SSL_CERT_FILE=/tmp/authorities.pem chroot root sh /tmp/bake.sh bake'
    chroot root apt-get clean
    rm -rf root/tmp/* root/run/glovebox root/etc/resolv.conf root/usr/sbin/policy-rc.d root/var/lib/apt/lists/*
}
