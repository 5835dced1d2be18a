# shellcheck shell=bash
# A large file has the same checksum through a new mount and on the exported disk.
time_limit=$(sized 240 900)

checksum() {
  md5sum <"$1"
}

scenario() {
  local original=$fixtures/large
  if [[ ! -f $original.md5 ]]; then
    # The odd size makes the last READ and WRITE short.
    head -c $(($(sized 16 128) * 1024 * 1024 + 12345)) /dev/urandom >"$original"
    checksum "$original" >"$original.md5"
  fi
  start_server no_root_squash
  mount_export
  dd if="$original" of="$mnt/large" bs=1M conv=fsync status=none
  echo -n beyond | dd of="$mnt/sparse" bs=1M seek=5000 status=none

  remount
  expect_output "$(<"$original.md5")" checksum "$mnt/large"
  cmp "$original" "$exported/large"
  # An offset that does not fit in 32 bits.
  expect_output beyond dd if="$mnt/sparse" bs=1M skip=5000 status=none
  expect_output $((5000 * 1024 * 1024 + 6)) stat -c %s "$exported/sparse"
}
