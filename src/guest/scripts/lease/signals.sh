# shellcheck shell=sh disable=SC2154,SC2034
# Looking for signs of use. Under emulation each new program is costly, so this keeps to built-in commands where it can.

# Each is a rate for a second, well above what an idle guest, our own probes and an editor's chatter cause.
cpu_rate=50 disk_rate=400 network_rate=10240 # hundredths of a core, sectors, bytes
# Over less time than this, one question from the controller could pass for work.
shortest_window=10
gpu_patience=20

saw() { signal=$1 active_at=$now; }

read_counters() {
    read -r _ user_time nice_time system_time _ _ irq_time softirq_time _ </proc/stat
    read -r _ _ _ _ _ _ _ _ _ _ _ _ _ own_user own_system childrens_user childrens_system _ </proc/$$/stat
    cpu=$((user_time + nice_time + system_time + irq_time + softirq_time))
    cpu=$((cpu - own_user - own_system - childrens_user - childrens_system))
    disk=0 network=0
    while read -r _ _ _ _ _ sectors_read _ _ _ sectors_written _; do
        disk=$((disk + sectors_read + sectors_written))
    done </proc/diskstats
    while IFS=' :' read -r device received _ _ _ _ _ _ _ sent _; do
        case $device in lo | *'|' | face) ;; *) network=$((network + received + sent)) ;; esac
    done </proc/net/dev
}

start_window() {
    read_counters
    window_from=$now cpu_before=$cpu disk_before=$disk network_before=$network
}

look_at_counters() {
    read_counters
    window=$((now - window_from > shortest_window ? now - window_from : shortest_window))
    [ $((network - network_before)) -lt $((network_rate * window)) ] || saw network
    [ $((disk - disk_before)) -lt $((disk_rate * window)) ] || saw disk
    [ $((cpu - cpu_before)) -lt $((cpu_rate * window)) ] || saw cpu
    [ $((now - window_from)) -lt $shortest_window ] || start_window
}

# A terminal's time of access moves with input alone, so neither `top` nor our own warnings count.
look_at_terminals() {
    typed_at=$(stat -c %X /dev/pts/[0-9]* /dev/ttyS0 2>/dev/null)
    [ "$typed_at" = "${typed_before-$typed_at}" ] || saw terminal
    typed_before=$typed_at
}

# An editor has no terminal, and saving is the sign that somebody is at it. Its own files are in hidden folders.
look_at_files() {
    top=/home/$user
    [ ! -d /workspace/home ] || top=/workspace
    # A file from an archive may be dated in the future.
    : >"$run/looking"
    saved=$(timeout 3 find "$top" -xdev -name '.*' -prune \
        -o -type f -newer "$run/looked" ! -newer "$run/looking" -print -quit 2>/dev/null)
    mv "$run/looking" "$run/looked"
    [ -z "$saved" ] || saw file
    # What the search has read from the disk is no sign of use.
    disk_so_far=$disk
    read_counters
    disk_before=$((disk_before + disk - disk_so_far))
}

has_gpu_files() {
    for file in /dev/nvidia* /dev/dri/renderD* /dev/vfio/[0-9]*; do [ ! -e "$file" ] || return 0; done
    return 1
}

# Sets $gpu_user to none, profiler, program, or other-driver for a program that nvidia-smi would not see.
find_gpu_user() {
    gpu_user=none
    has_gpu_files || return 0
    # shellcheck disable=SC2044
    for link in $(find /proc/[0-9]*/fd -lname '/dev/nvidia*' -o -lname '/dev/dri/renderD*' -o -lname '/dev/vfio/*' 2>/dev/null); do
        { read -r program <"${link%/fd/*}/comm"; } 2>/dev/null || continue
        case $program in nvidia-* | nv-* | nvtop | nvitop | dcgm*) ;; *) gpu_user=program ;; esac
    done
    [ $gpu_user = program ] || return 0
    if ! { read -r module_state </sys/module/nvidia/initstate; } 2>/dev/null || [ "$module_state" != live ]; then
        gpu_user=other-driver
        return
    fi
    for file in /proc/[0-9]*/comm; do
        { read -r program <"$file"; } 2>/dev/null || continue
        case $program in ncu | nsys | nsys-launcher | nvprof | cuda-gdb* | compute-sanit*) gpu_user=profiler ;; esac
    done
}

# Anything but a number for each GPU, such as [N/A] or an error, is not zero.
judge_gpu_reading() {
    verdict=unknown
    while read -r percent; do
        case $percent in
        '' | *[!0-9]*) verdict=unknown && break ;;
        0) verdict=quiet ;;
        *) verdict=gpu && break ;;
        esac
    done <"$run/gpu-reading"
    [ $verdict = quiet ] || saw $verdict
}

# nvidia-smi holds the module while it runs, so it runs only while a program holds it anyway. With no way to gain
# rights, it cannot load the module again. It can hang for good, so it runs aside, and never twice at once.
look_at_gpus() {
    if [ -e "$run/gpu-reading" ]; then
        judge_gpu_reading
        rm "$run/gpu-reading"
        gpu_asked_at=
    elif [ -n "${gpu_asked_at:-}" ]; then
        [ $((now - gpu_asked_at)) -lt $gpu_patience ] || saw unknown
        return
    fi
    find_gpu_user
    [ "$gpu_user" != profiler ] || saw gpu
    [ "$gpu_user" != other-driver ] || saw unknown
    [ "$gpu_user" = program ] || return 0
    gpu_asked_at=$now
    {
        flock -n "$run/gpu.lock" setpriv --no-new-privs --reuid 65534 --regid 65534 --clear-groups \
            nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits >"$run/gpu-reading.new" 2>/dev/null
        mv "$run/gpu-reading.new" "$run/gpu-reading"
    } &
}
