# shellcheck shell=sh disable=SC2154
# `glovebox` inside a guest.
# shellcheck disable=SC1091
. /run/glovebox/common.sh
tick

usage() {
    echo 'Usage: glovebox status          how long the lease has left, and what is kept after it'
    echo '       glovebox keep --for 2h   no idle notice and no reclaim for that long'
    echo 'Run every other command on your own machine.'
}

status() {
    if ! { read -r ends_at deadline reclaim <"$run/lease"; } 2>/dev/null; then
        echo "$name has not been told when it ends; \`glovebox show $name\` on your own machine says."
    else
        spoken $((deadline - now))
        echo "$name ends in $words, at $(date -d "@$ends_at" '+%a %H:%M %Z')."
    fi
    echo "$kept"
    read -r kept_until <"$run/keep"
    if [ "${kept_until:-0}" -gt "$now" ]; then
        spoken $((kept_until - now))
        echo "It is not reclaimed as idle for another $words."
    elif [ "${reclaim:-0}" -gt 0 ]; then
        spoken $((reclaim - now))
        echo "It has been idle while others wait, and ends in $words unless you use it or run \`glovebox keep --for 2h\`."
    fi
}

# Sets $seconds from a length of time such as 1h30m.
read_duration() {
    rest=$1 seconds=0
    while [ -n "$rest" ]; do
        number=${rest%%[!0-9]*}
        rest=${rest#"$number"}
        case $number in '' | 0?* | ???????*) return 1 ;; esac
        case $rest in s*) unit=1 ;; m*) unit=60 ;; h*) unit=3600 ;; d*) unit=86400 ;; *) return 1 ;; esac
        seconds=$((seconds + number * unit)) rest=${rest#?}
    done
    [ $seconds -gt 0 ] && [ $seconds -le 31622400 ]
}

keep() {
    if ! read_duration "$1"; then
        echo "error: \"$1\" is not a length of time of up to a year; write it like 90m, 4h, 1h30m or 2d" >&2
        exit 2
    fi
    echo $((now + seconds)) >"$run/keep" || exit 1
    spoken $seconds
    echo "$name is not reclaimed as idle for $words. That does not extend its lease."
}

case $#:${1:-}:${2:-} in
1:status:) status ;;
3:keep:--for) keep "$3" ;;
2:keep:--for=*) keep "${2#--for=}" ;;
1:help: | *:-h:* | *:--help:* | *:*:-h | *:*:--help) usage ;;
*) usage >&2 && exit 2 ;;
esac
