# The parts of glovebox's cloud-config, which is JSON, that this guest acts on: as shell variables.
.users[0] as $user
| @sh "host=\(.hostname) user=\($user.name) uid=\($user.uid) sudo=\($user.sudo)",
  @sh "keys=\($user.ssh_authorized_keys // [] | join("\n")) host_key=\(.ssh_keys.ed25519_private)",
  @sh "boot=\(.bootcmd[0])"
