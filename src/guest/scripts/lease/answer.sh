# shellcheck shell=sh
# One connection to the endpoint. It reads a token and some numbers, and answers with a line. It runs nothing that it reads.
run=/run/glovebox
read -r given briefing || exit
read -r token <"$run/token"
[ "$given" = "$token" ] || exit
case $briefing in '' | *[!0-9\ ]*) exit 1 ;; esac
# Opened before asking, since a pipe that nobody has open keeps nothing.
exec 3<>"$run/answers"
echo "briefing $briefing" >"$run/questions"
read -r answer <&3
echo "$answer"
