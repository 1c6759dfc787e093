#!/bin/sh
# Usage, as root in a scratch copy of this directory: sh run.sh RECIPE
# Leaves the image in ./out, owned by the directory's owner, and nothing else that only root could remove.
set -eu
PATH="$PATH:/usr/sbin:/sbin"
umask 022
here=$PWD
# An earlier build outlives a glovebox that was killed. Its children hold this too.
exec 9>../build.lock
flock 9
rm -rf --one-file-system tmp out
trap 'rm -rf --one-file-system "$here/tmp"' EXIT
trap 'exit 1' HUP INT TERM PIPE
mkdir tmp
(cd tmp && sh "$here/$1/build.sh")
chown -R --reference="$here" tmp/out
sync tmp/out/*
mv tmp/out out
