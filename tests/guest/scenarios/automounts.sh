# shellcheck shell=bash
# Under crossmnt a client enters direct and indirect automounts, and its handles outlast their expiry.

only_server=nfs4d

scenario() {
  modprobe autofs4
  mkdir "$exported/direct" "$exported/homes" "$work/disk" "$work/alice"
  echo disk >"$work/disk/file"
  echo alice >"$work/alice/file"
  echo "$exported/direct -fstype=bind :$work/disk" >"$work/auto.direct"
  echo "alice -fstype=bind :$work/alice" >"$work/auto.homes"
  printf '%s --timeout=2\n' "/- $work/auto.direct" "$exported/homes $work/auto.homes" >"$work/auto.master"
  automount --foreground --dont-check-daemon "$work/auto.master" >"$work/automount.log" 2>&1 &
  wait_until 60 grep -q "$exported/homes autofs" /proc/mounts
  wait_until 60 grep -q "$exported/direct autofs" /proc/mounts

  # A delegation would keep a mount busy for a minute or two.
  start_server crossmnt,no_root_squash --no-delegations
  mount_export
  expect_output disk cat "$mnt/direct/file"
  expect_output file ls "$mnt/homes/alice"
  expect_error 'No such file' ls "$mnt/homes/nobody"

  cd "$mnt/homes/alice" || return
  wait_until 60 has_expired
  echo again >new
  cd /
  expect_output again cat "$work/alice/new"
}

has_expired() {
  ! grep -q " $exported/homes/alice " /proc/mounts
}
