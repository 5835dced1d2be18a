# shellcheck shell=bash
# copy_file_range and cp --reflink move no data through the client.
versions=(4.2)
only_server=nfs4d

copy_range() {
  xfs_io -f -c "copy_range -l $(stat -c %s "$1") $1" "$2"
}

scenario() {
  head -c 100001 /dev/urandom >"$exported/small"
  head -c $(($(sized 6 128) * 1024 * 1024 + 1)) /dev/urandom >"$exported/large"
  start_server no_root_squash
  mount_export
  copy_range "$mnt/large" "$mnt/large-copy"
  # Only the callback of an asynchronous copy says that the data is on disk already. A newer client
  # also polls a slow copy, and commits if that shows the end first.
  [[ $(sent COMMIT) == 0 ]] || expect_sent OFFLOAD_STATUS
  copy_range "$mnt/small" "$mnt/small-copy"
  expect_output 2 sent COPY
  expect_output 0 sent WRITE
  cmp "$exported/large" "$exported/large-copy"
  cmp "$exported/small" "$mnt/small-copy"
  expect_error "not supported" cp --reflink=always "$mnt/small" "$mnt/clone"
  umount "$mnt"
  stop_server

  truncate -s 320M "$work/xfs"
  mkfs.xfs -q "$work/xfs"
  modprobe -a loop xfs
  mount -o loop "$work/xfs" "$exported"
  head -c 100001 /dev/urandom >"$exported/original"
  start_server no_root_squash
  mount_export
  cp --reflink=always "$mnt/original" "$mnt/clone"
  expect_sent CLONE
  cmp "$exported/original" "$mnt/clone"
  [[ $(filefrag -v "$exported/clone") == *shared* ]] || fail "the clone shares no blocks"
  umount "$mnt"
  stop_server
}
