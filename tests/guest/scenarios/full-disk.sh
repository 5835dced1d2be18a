# shellcheck shell=bash
# A writer is told that the disk is full, and writing works again once there is room.
versions=(4.2)

scenario() {
  truncate -s 8M "$work/image"
  mkfs.ext4 -q "$work/image"
  modprobe loop
  mount -o loop "$work/image" "$exported"
  start_server no_root_squash
  mount_export

  local full='No space left on device'
  expect_error "$full" dd if=/dev/zero of="$mnt/synced" bs=1M count=9 conv=fsync
  expect_error "$full" dd if=/dev/zero of="$mnt/closed" bs=1M count=2

  rm "$mnt/synced" "$mnt/closed"
  head -c 2M /dev/urandom >"$work/original"
  dd if="$work/original" of="$mnt/after" bs=1M conv=fsync status=none
  cmp "$work/original" "$exported/after"

  # The server keeps the small disk busy.
  umount "$mnt"
  stop_server
}
