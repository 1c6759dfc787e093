# shellcheck shell=sh
# Ends the SSH connections that logged in with one of the given keys, and those that cannot show which key they used.
# Runs as root: USER KEY...
user=$1
shift

parent_of() { sed -n 's/^PPid:[[:space:]]*//p' "/proc/$1/status" 2>/dev/null; }

# sshd runs one process as the user for each connection. The first one above a process is the one that serves it.
is_connection() {
    case $(tr '\0' ' ' <"/proc/$1/cmdline") in
    *'[priv]'*) false ;;
    "sshd: $user"* | "sshd-session: $user"*) true ;;
    *) false ;;
    esac
} 2>/dev/null

connection_of() {
    pid=$1
    while [ "${pid:-0}" -gt 0 ] && ! is_connection "$pid"; do pid=$(parent_of "$pid"); done
    echo "$pid"
}

spared=" $(connection_of $$) "
# With ExposeAuthInfo, each command that sshd starts has the name of a file that holds the key.
# shellcheck disable=SC2013
for environment in $(grep -ls SSH_USER_AUTH= /proc/[0-9]*/environ); do
    file=$(tr '\0' '\n' <"$environment" | sed -n 's/^SSH_USER_AUTH=//p')
    if [ -s "$file" ] && ! printf '%s\n' "$@" | grep -qF -f - "$file"; then
        process=${environment%/environ}
        spared="$spared$(connection_of "${process#/proc/}") "
    fi
done

# shellcheck disable=SC2013
for command in $(grep -ls sshd /proc/[0-9]*/cmdline); do
    process=${command%/cmdline}
    process=${process#/proc/}
    case $spared in *" $process "*) continue ;; esac
    ! is_connection "$process" || kill "$process"
done
true
