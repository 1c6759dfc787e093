#!/bin/sh
# Plays Kata's handler with runc. A sandbox takes its kernel for its own, so this hides the settings that it writes.
# It also drops CAP_SYS_RESOURCE, which the tests may lack themselves.
set -eu
previous=
for argument in "$@"; do
    if [ "$previous" = --bundle ]; then
        sed -i -e 's|"maskedPaths":\[|&"/proc/sys/kernel/perf_event_paranoid","/proc/sys/kernel/kptr_restrict",|' \
            -e 's|,"CAP_SYS_RESOURCE"||g' "$argument/config.json"
        grep -q kptr_restrict "$argument/config.json"
    elif [ "$previous" = --process ]; then
        sed -i 's|,"CAP_SYS_RESOURCE"||g' "$argument"
    fi
    previous=$argument
done
exec runc "$@"
