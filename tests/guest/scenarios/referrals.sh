# shellcheck shell=bash
# The client follows referrals to a second server by itself, and reads and writes there.
only_server=nfs4d

# Runs a function of lib/server.sh for the second server, which shares the first one's log.
# A referral names no port, so the two differ by address.
# shellcheck disable=SC2030 # the changes are meant for this subshell alone
on_second() (
  local log=$server_log
  # The packaged unit runs only the first.
  source "${BASH_SOURCE[0]%/*}/../lib/servers/nfs4d.sh"
  enter_workspace "$work/second"
  server_log=$log address=127.0.0.2 exports_file=
  "$@"
)

# Prints the server and the path that are mounted at a directory.
source_of() {
  findmnt --noheadings --output SOURCE --mountpoint "$1"
}

# shellcheck disable=SC2031 # see on_second
scenario() {
  local there=$work/second/export top=$mnt$exported
  mkdir -p "$there/part" "$work/second/state" "$exported"/{outer/inner,alone}
  echo remote >"$there/part/file"
  echo hidden >"$exported/outer/inner/local"
  echo here >"$exported/outer/file"
  exports_file=$work/exports
  # Nothing is exported at /missing, so the client has to go on to the next location.
  cat >"$exports_file" <<END
$exported/outer 127.0.0.1(rw,no_root_squash)
$exported/outer/inner 127.0.0.1(refer=/part@127.0.0.2)
$exported/alone 127.0.0.1(refer=/missing@127.0.0.2:/@127.0.0.2)
END
  on_second start_server no_root_squash
  trap 'unmount_all; on_second stop_server' EXIT
  start_server
  # With this option the client also asks where the file systems are that are present.
  mount_export trunkdiscovery

  expect_output $'file\ninner' ls "$top/outer"
  expect_output file ls "$top/outer/inner/"
  expect_output 127.0.0.2:/part source_of "$top/outer/inner"
  expect_output remote cat "$top/outer/inner/file"
  echo written >"$top/outer/inner/new"
  expect_output written cat "$there/part/new"
  expect_output local ls "$exported/outer/inner"
  expect_output here cat "$top/outer/file"

  expect_output written cat "$top/alone/part/new"
  expect_output 127.0.0.2:/ source_of "$top/alone"

  # A referral can itself be mounted.
  umount -R "$mnt"
  mount -t nfs -o "vers=$version,retry=0" "$address:$exported/outer/inner" "$mnt"
  expect_output remote cat "$mnt/file"

  # The client checks the path that the server gives for a referral, which `fsid=0` changes.
  umount "$mnt"
  sed -i '1s/)$/,fsid=0)/' "$exports_file"
  nfs4d reload --state-dir "$state_dir"
  mount_export
  expect_output remote cat "$mnt/inner/file"
}
