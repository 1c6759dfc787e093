# shellcheck shell=sh disable=SC2154
# Runs first at a shutdown: it sends SIGTERM to the work, and waits for it for most of the grace period. What holds a
# terminal open is spared until then, since a job that lost its terminal would get SIGHUP in the middle of its checkpoint.
# shellcheck disable=SC1091
. /run/glovebox/common.sh

# systemd stops its own services, in their order.
is_ours_to_stop() {
    [ -d /run/systemd/system ] || return 0
    read -r login <"$1/loginuid"
    [ "$login" = "$uid" ] || [ "$owner" = "$uid" ]
}

# As the wrapper in `tmux new ./train.sh` does, whose end would hang up on the job.
is_a_script_that_leads_a_terminal() {
    read -r fields <"$process/stat" || return
    # shellcheck disable=SC2086
    set -- ${fields##*') '}
    [ "$4" = "$pid" ] && [ "$5" != 0 ] || return
    case $(readlink "$process/exe") in */bash | */zsh | */fish | */dash | */busybox) ;; *) return 1 ;; esac
} 2>/dev/null

holds_terminals() {
    ! is_a_script_that_leads_a_terminal || return 0
    case $program in
    sshd* | tmux* | screen | SCREEN | login | getty | agetty | su | sudo | systemd | '(sd-pam)') ;;
    # A shell with no script to run.
    bash | zsh | fish | dash | sh) [ "${command##*/}" = "$program" ] || [ "$command" = "-$program" ] ;;
    *) return 1 ;;
    esac
}

# Sets $program, $owner, $state and $ignored. Fails if the process has gone.
read_status() {
    state=
    while read -r field value _; do
        case $field in Name:) program=$value ;; State:) state=$value ;; Uid:) owner=$value ;; SigIgn:) ignored=$value ;; esac
    done <"$1/status"
    [ -n "$state" ] && [ "$state" != Z ]
} 2>/dev/null

ignores_sigterm() { [ $((0x${ignored#????????????} & 0x4000)) != 0 ]; }

[ ! -d /run/systemd/system ] || [ "$(systemctl is-system-running)" = stopping ] || exit 0
work=
for process in /proc/[0-9]*; do
    pid=${process#/proc/} command=
    # The kernel's threads have no command line.
    { read -r command <"$process/cmdline"; } 2>/dev/null
    if [ "$pid" = 1 ] || [ "$pid" = $$ ] || [ -z "$command" ] || ! read_status "$process"; then continue; fi
    if is_ours_to_stop "$process" 2>/dev/null && ! holds_terminals && ! ignores_sigterm; then work="$work $pid"; fi
done
# shellcheck disable=SC2086
[ -z "$work" ] || kill -TERM $work 2>/dev/null

tick
# The rest is for writing the disks out.
give_up_at=$((now + grace - (grace > 30 ? 10 : grace / 3)))
for pid in $work; do
    while [ "$now" -lt $give_up_at ] && read_status "/proc/$pid"; do sleep 0.2 && tick; done
done
sync
