# shellcheck shell=sh disable=SC2034
# What the scripts about the lease share. They go by the time since boot, since clocks jump.
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
run=/run/glovebox
name='' user='' uid='' grace=0 kept=''
# shellcheck disable=SC1091
. "$run/settings"

# Sets $now.
tick() {
    read -r now _ </proc/uptime
    now=${now%.*}
}

# Sets $words to a number of seconds as people say it.
spoken() {
    minutes=$((($1 + 30) / 60))
    if [ "$1" -lt 120 ]; then
        words=$(($1 > 0 ? $1 : 0))s
    elif [ $minutes -lt 60 ]; then
        words=${minutes}m
    elif [ $((minutes % 60)) = 0 ]; then
        words=$((minutes / 60))h
    else
        words=$((minutes / 60))h$((minutes % 60))m
    fi
}
