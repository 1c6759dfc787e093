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
