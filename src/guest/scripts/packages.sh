# shellcheck shell=sh disable=SC2016,SC2154
# The steps of set-up. Each runs under `set -e`, with the variables of setup.sh.tera.

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
# shellcheck disable=SC1091
distribution=$(. /etc/os-release && echo "$ID") release=$(. /etc/os-release && echo "${VERSION_ID:-}")
kernel=$(uname -r)
[ -z "$baking" ] || for modules in /lib/modules/*; do kernel=${modules##*/}; done

give_up() {
    echo "$*" | tee "$run/cause"
    exit 1
}

apt_get() { apt-get -y -q -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 -o Dpkg::Options::=--force-confold "$@"; }

refresh() {
    if ! said=$(apt_get update -o APT::Update::Error-Mode=any 2>&1); then
        echo "$said"
        # One source that is down need not stop the rest, so this is only remembered for a later failure.
        echo "$said" | grep -m 1 '^E:' >"$run/unreachable" || true
    fi
    : >"$run/refreshed"
}

unreachable() { [ ! -s "$run/unreachable" ] || echo "; a package source cannot be read ($(cat "$run/unreachable"))"; }

get() {
    if ! have apt-get; then
        dnf install -y "$@"
        return
    fi
    [ -e "$run/refreshed" ] || refresh
    # On a root disk that was kept, an earlier lease may have ended in the middle of this.
    [ -z "$(dpkg --audit)$(ls /var/lib/dpkg/updates)" ] || dpkg --configure -a || apt_get --fix-broken install || true
    apt_get install --no-install-recommends --allow-downgrades "$@" || {
        [ ! -s "$run/unreachable" ] || give_up "apt cannot install $*$(unreachable)"
        return 1
    }
}
rm -f "$run/refreshed" "$run/unreachable"

needs_apt() {
    case $distribution in
    debian | ubuntu) ;;
    *) give_up "$1 can be installed only on Ubuntu and Debian; $2" ;;
    esac
}

# Only the key is taken from NVIDIA's package, since its list of sources would bypass a mirror.
add_nvidia_repository() {
    [ ! -e /etc/apt/sources.list.d/glovebox-nvidia.list ] || return 0
    url="${repository%/}/$distribution$(echo "$release" | tr -d .)/x86_64"
    rm -f "$run/keyring.deb"
    /usr/lib/apt/apt-helper download-file "$url/cuda-keyring_1.1-1_all.deb" "$run/keyring.deb" || return 1
    dpkg-deb --fsys-tarfile "$run/keyring.deb" | tar -xO ./usr/share/keyrings/cuda-archive-keyring.gpg \
        >/usr/share/keyrings/glovebox-nvidia.gpg || return 1
    put /etc/apt/sources.list.d/glovebox-nvidia.list "deb [signed-by=/usr/share/keyrings/glovebox-nvidia.gpg] $url/ /"
    refresh
}

needs_nvidia_repository() {
    needs_apt "$1" "choose such an image"
    add_nvidia_repository || give_up "$url cannot be read; an administrator can name a mirror in the pool's packages.nvidiaRepository"
}

offered() { apt-cache madison "$1" | awk -F' *[|] *' '{ sub(/^[0-9]+:/, "", $2); print $2 }'; }
is_wanted() { case $1 in "$driver" | "$driver".* | "$driver"-*) ;; *) return 1 ;; esac }

# choose PACKAGE...: takes these if the first is offered in the version that was asked for.
choose() {
    for version in $(offered "$1"); do
        seen="$seen ${version%%-*}"
        if [ -z "$chosen" ] && is_wanted "$version"; then chosen=$*; fi
    done
}

# Recent kernels, stable ones too, want to be told which BARs to leave alone, and older drivers do not say.
mend_failed_build() {
    grep -qs 'error: too few arguments.*pci_resize_resource' /var/lib/dkms/nvidia*/*/build/make.log || return 1
    echo "giving the driver's call of pci_resize_resource the fourth argument that this kernel takes"
    sed -i -E 's/(pci_resize_resource\([^,]*,[^,]*,[^,]*)\);/\1, 0);/' /usr/src/nvidia*/nvidia/nv-pci.c
    get "$@"
}

explain_failed_build() {
    error=$(grep -hs ' error: ' /var/lib/dkms/nvidia*/*/build/make.log | head -n 1)
    [ -n "$error" ] || return 1
    # Left half installed, it would fail every later step too.
    apt_get purge '?installed ?name(^nvidia.*dkms)' || true
    give_up "the driver $driver does not compile for the kernel $kernel (${error#* error: }); choose a newer driver"
}

install_driver() {
    needs_apt "the driver" "use --driver none and install your own"
    # A root disk that was kept may have had another.
    rm -f "$state"/installed/driver-*
    branch=${driver%%.*} chosen='' seen='' open='' manager=nvidia-fabricmanager
    [ "$flavor" != open ] || open=-open
    if [ "$distribution" = debian ]; then
        for list in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
            [ ! -e "$list" ] || sed -i -E 's/^(deb .*|Components:) main$/& contrib non-free non-free-firmware/' "$list"
        done
    fi
    refresh
    if [ "$only_repository" = false ] && [ "$distribution" = debian ]; then
        choose "nvidia$open-kernel-dkms" nvidia-smi libcuda1 firmware-nvidia-gsp
    elif [ "$only_repository" = false ]; then
        choose "nvidia-headless-$branch-server$open" "nvidia-utils-$branch-server"
        choose "nvidia-headless-$branch$open" "nvidia-utils-$branch"
    fi
    if [ -n "$chosen" ]; then
        manager=$manager-$branch
    elif add_nvidia_repository; then
        if [ -n "$open" ]; then choose nvidia-open; else choose cuda-drivers; fi
    else
        seen="$seen (and $url cannot be read)"
    fi
    [ -n "$chosen" ] || give_up "no $flavor driver $driver is on offer for $distribution $release; there is:${seen:- none}$(unreachable)"

    # Holds every part at that version, now and at later upgrades.
    put /etc/apt/preferences.d/glovebox-nvidia 'Package: *nvidia* libcuda* libnv* libxnvctrl* cuda-drivers*' \
        "Pin: version /^([0-9]+:)?${driver}[.-]/" 'Pin-Priority: 1001'
    get "linux-headers-$kernel"
    [ "$fabric" = false ] || chosen="$chosen $manager"
    # shellcheck disable=SC2086
    get $chosen || mend_failed_build $chosen || explain_failed_build
    # Ubuntu quietly gives a later branch for one that it has retired.
    built=$(for module in nvidia nvidia-current nvidia-current-open; do modinfo -k "$kernel" -F version "$module" || true; done | head -n 1)
    [ -n "$built" ] || give_up "the driver did not build for the kernel $kernel; see /var/lib/dkms"
    is_wanted "$built" || give_up "$distribution installed the driver $built in place of $driver"
}

load_driver() {
    grep -qs 0x10de /sys/bus/pci/devices/*/vendor || return 0
    # A baked driver was loaded before this sandbox's options were written.
    systemctl stop nvidia-persistenced nvidia-fabricmanager || true
    for module in nvidia_uvm nvidia_drm nvidia_modeset nvidia nouveau; do
        [ ! -d "/sys/module/$module" ] || rmmod "$module"
    done
    modprobe nvidia
    if [ "$fabric" = true ]; then
        systemctl enable --now nvidia-fabricmanager
    else
        systemctl disable nvidia-fabricmanager 2>/dev/null || true
    fi
}

# install_vgpu_driver URL
install_vgpu_driver() {
    needs_apt "the vGPU driver" "choose such an image"
    rm -f "$state"/installed/driver-* /var/tmp/vgpu-driver.run
    get "linux-headers-$kernel" gcc make dkms
    /usr/lib/apt/apt-helper download-file "$1" /var/tmp/vgpu-driver.run ||
        give_up "the pool's vgpu.driverUrl cannot be read; an administrator must check it, and that network.egress admits its server"
    # A root disk that was kept may have booted an earlier one, over which the installer does not run.
    systemctl stop nvidia-gridd nvidia-topologyd nvidia-persistenced || true
    modprobe -r nvidia_uvm nvidia_drm nvidia_modeset nvidia || true
    sh /var/tmp/vgpu-driver.run --silent --dkms || give_up "its installer has failed; see /var/log/nvidia-installer.log"
    rm /var/tmp/vgpu-driver.run
}

load_vgpu_driver() {
    grep -qs 0x10de /sys/bus/pci/devices/*/vendor || return 0
    systemctl stop nvidia-gridd nvidia-topologyd || true
    load_driver
    systemctl start nvidia-gridd
}

# The newest CUDA on offer that the driver runs in full, such as 13-0; failing that, the oldest.
cuda_release() {
    case ${driver%%.*} in
    '' | 59? | [6-9]??) newest=9999 ;;
    58?) newest=1300 ;;
    57?) newest=1208 ;;
    56?) newest=1206 ;;
    55?) newest=1204 ;;
    *) newest=1202 ;;
    esac
    apt-cache pkgnames cuda-toolkit- | grep -Ex 'cuda-toolkit-[0-9]+-[0-9]+' | sort -V |
        awk -F- -v newest="$newest" 'NR == 1 || $3 * 100 + $4 <= newest { found = $3 "-" $4 } END { print found }'
}

from_cuda() {
    needs_nvidia_repository CUDA
    [ -e "$run/refreshed" ] || refresh
    cuda=$(cuda_release)
    [ -n "$cuda" ] || give_up "$repository has no CUDA for $distribution $release$(unreachable)"
    for package in "$@"; do get "$package-$cuda"; done
    programs=/usr/local/cuda-$(echo "$cuda" | tr - .)/bin
    put /etc/profile.d/glovebox-cuda.sh "PATH=$programs:\$PATH"
    # `ssh HOST COMMAND` reads no profile.
    grep -qs '^PATH=' /etc/environment || echo 'PATH="/usr/local/bin:/usr/bin:/bin"' >>/etc/environment
    grep -qF "$programs" /etc/environment || sed -i "s|^PATH=\"\\{0,1\\}|&$programs:|" /etc/environment
}

install_cuda() { from_cuda cuda-toolkit; }
install_nsight() { from_cuda cuda-nsight-compute cuda-nsight-systems; }

# NVIDIA's CUDA repository has the container toolkit for some systems only.
add_toolkit_repository() {
    if [ "$only_repository" = true ] && [ "$only_toolkit_repository" = false ] && add_nvidia_repository; then
        [ -e "$run/refreshed" ] || refresh
        [ -z "$(offered nvidia-container-toolkit)" ] || return 0
    fi
    url=${toolkit_repository%/} key=/usr/share/keyrings/glovebox-container-toolkit.asc
    rm -f "$run/key"
    /usr/lib/apt/apt-helper download-file "$url/gpgkey" "$run/key" ||
        give_up "$url cannot be read; an administrator can name a mirror in the pool's packages.containerToolkitRepository"
    install -m 644 "$run/key" "$key"
    put /etc/apt/sources.list.d/glovebox-container-toolkit.list "deb [signed-by=$key] $url/stable/deb/amd64 /"
    refresh
}

install_docker() {
    needs_apt Docker "choose such an image"
    add_toolkit_repository
    get docker.io nvidia-container-toolkit
    have docker || get docker-cli
    nvidia-ctk runtime configure --runtime=docker
}

# Docker's bridges take 1500 whatever the network beneath has, and larger packets then vanish.
start_docker() {
    device=$(ip route show default | sed -n 's/.* dev \([^ ]*\).*/\1/p' | head -n 1)
    mtu=$(cat "/sys/class/net/$device/mtu" || echo 1500)
    [ "$mtu" = 1500 ] || set_docker_mtu /etc/docker/daemon.json "$mtu"
    systemctl restart docker
}

# set_docker_mtu FILE MTU: keeps what else the file sets.
set_docker_mtu() {
    have jq || get jq
    settings='{mtu: $mtu}'
    # Before version 24, Docker has no default for the networks that Compose makes, and refuses the key.
    if dockerd --help | grep -q default-network-opt; then
        settings="$settings"' + {"default-network-opts": {bridge: {"com.docker.network.driver.mtu": ($mtu | tostring)}}}'
    fi
    merged=$(jq --argjson mtu "$2" "($settings) * ." "$1")
    put "$1" "$merged"
}

install_kernel_dev() {
    common="make gcc bc bison flex git dwarves bpftrace"
    # shellcheck disable=SC2086
    case $distribution in
    debian) get $common libc6-dev libelf-dev libssl-dev "linux-headers-$kernel" linux-perf ;;
    ubuntu) get $common libc6-dev libelf-dev libssl-dev "linux-headers-$kernel" "linux-tools-$kernel" ;;
    *) get $common elfutils-libelf-devel openssl-devel "kernel-devel-$kernel" perf ;;
    esac
}

# mount_nfs SOURCE PATH OPTIONS
# Root here could undo `ro`, so only a server that itself refuses a write makes a mount read-only.
check_read_only() {
    trial=$(mktemp -d)
    timeout 60 mount -t nfs -o "${2%ro}rw,nosharecache" "$1" "$trial" || give_up "$1 does not mount; check that it is exported to the cluster"
    # A server that exports it read-only says so before it looks at who asks.
    said=$(LC_ALL=C mkdir "$trial/.glovebox-trial-$$" 2>&1) && rmdir "$trial/.glovebox-trial-$$"
    umount "$trial" && rmdir "$trial"
    case $said in
    *'Read-only file system'*) ;;
    *) give_up "$1 is not exported read-only, so it is not mounted; an administrator must export it with ro, or mark it writable: true" ;;
    esac
}

mount_nfs() {
    if have mount.nfs; then :; elif have apt-get; then get nfs-common; else get nfs-utils; fi
    case $3 in ro | *,ro) mountpoint -q "$2" || check_read_only "$1" "$3" ;; esac
    mkdir -p "$2"
    grep -qF " $2 nfs " /etc/fstab || echo "$1 $2 nfs $3,_netdev,nofail,x-glovebox 0 0" >>/etc/fstab
    mountpoint -q "$2" || timeout 60 mount "$2" || give_up "$1 does not mount; check that it is exported to the cluster"
}
