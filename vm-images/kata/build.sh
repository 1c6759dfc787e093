#!/bin/sh
# A container image for a Kata pool: glibc, sshd, sudo, and what formats a workspace. It has no driver,
# since Kata's guest brings that.
set -eu
recipe=$(dirname "$0")
# shellcheck source=vm-images/bootstrap.sh
. "$recipe/../bootstrap.sh"

bootstrap "openssh-server sudo e2fsprogs mount procps less curl rsync ca-certificates"
bake

step "writing the archive"
tar -C root --numeric-owner --exclude='./dev/*' -cf out/files.tar .
