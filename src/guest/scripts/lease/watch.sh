# shellcheck shell=sh disable=SC2154
# Runs as root for as long as the guest does. It samples activity, answers the endpoint, and acts as the end nears.
# shellcheck disable=SC1091
. /run/glovebox/common.sh && . "$run/signals.sh"
sample_period=15
# A longer gap means that the kernel was stopped, as by a debugger.
longest_gap=90

sample() {
    [ $((now - sampled_at)) -lt $longest_gap ] || saw unknown
    look_at_gpus
    look_at_counters
    look_at_terminals
    sampled_at=$now
}

# A terminal that has been stopped would block its writer.
broadcast() {
    for terminal in /dev/pts/[0-9]* /dev/ttyS0; do
        [ ! -c "$terminal" ] || printf '\r\nglovebox: %s\r\n' "$1" | timeout 5 tee "$terminal" >/dev/null 2>&1 &
    done
}

# take_briefing END LEFT HOOKS NOTIFIED RECLAIM WARNING...: see `guest::endpoint`.
take_briefing() {
    ends_at=$1 deadline=$((now + $2)) hooks_before=$3 notified_at=$4 reclaim=$(($5 > 0 ? now + $5 : 0))
    shift 5
    warnings=$*
    # Each is written over in place and keeps its length, so that no reader ever finds it empty.
    echo "$ends_at" 1<>"$run/ends-at"
    printf '%12s %12s %12s\n' "$ends_at" "$deadline" "$reclaim" 1<>"$run/lease"
}

answer() {
    [ "$active_at" = "$now" ] || look_at_files
    read -r kept_until <"$run/keep"
    case $kept_until in '' | 0?* | *[!0-9]* | ??????????*) kept_until=0 ;; esac
    set_up=null
    if [ -e "$run/setting-up" ]; then
        set_up='"running"'
    elif [ -e "$run/set-up-at" ]; then
        read -r ended_at _ <"$run/set-up-at"
        set_up="{\"ended\":$((now > ${ended_at%.*} ? now - ${ended_at%.*} : 0))}"
    fi
    printf '{"quiet":%s,"signal":"%s","keep":%s,"setUp":%s}\n' $((now - active_at)) "$signal" \
        $((kept_until > now ? kept_until - now : 0)) "$set_up" 1<>"$run/answers"
}

warn_of_the_end() {
    due=0
    for before in $warnings; do [ $((deadline - now)) -gt "$before" ] || due=$((due + 1)); done
    [ $due != 0 ] && [ "$warned" != "$ends_at $due" ] || return 0
    warned="$ends_at $due"
    spoken $((deadline - now))
    broadcast "$name ends in $words. $kept \`glovebox extend $name --by 1h\` on your own machine asks for more."
}

warn_of_idleness() {
    [ "$notified_at" != 0 ] && [ "$told" != "$notified_at" ] || return 0
    told=$notified_at
    if [ "$reclaim" = 0 ]; then
        broadcast "$name is idle. If you have finished, \`glovebox delete $name\` on your own machine gives it back."
    else
        spoken $((reclaim - now))
        broadcast "$name is idle while others wait, and ends in $words unless you use it or run \`glovebox keep --for 2h\`."
    fi
}

run_hooks() {
    [ $((deadline - now)) -le "$hooks_before" ] && [ "$hooked" != "$ends_at" ] || return 0
    hooked=$ends_at
    # shellcheck disable=SC2016
    su - "$user" -s /bin/sh -c 'for hook in "$HOME"/.config/glovebox/before-end.d/*; do
        [ ! -f "$hook" ] || [ ! -x "$hook" ] || { echo "glovebox: running $hook" && "$hook"; } &
    done; wait' </dev/null &
}

tick
saw boot
start_window
sampled_at=$now ends_at='' warned='' told='' hooked=''
: >"$run/looked"
exec 3<>"$run/questions"
while sleep 5 && kill -0 $$; do echo tick; done >&3 2>/dev/null &
while read -r what numbers <&3; do
    tick
    if [ "$what" = briefing ]; then
        # shellcheck disable=SC2086
        take_briefing $numbers
        sample
        answer
    elif [ $((now - sampled_at)) -ge $sample_period ]; then
        sample
    fi
    [ -z "$ends_at" ] || { warn_of_the_end && warn_of_idleness && run_hooks; }
done
