# shellcheck shell=bash
# Space is reserved and freed on the exported disk, and a copy keeps a file's holes.
versions=(4.2)

kib_used() {
  echo $(($(stat -c %b "$1") / 2))
}

scenario() {
  start_server no_root_squash
  mount_export
  fallocate --length 2MiB "$mnt/reserved"
  (($(kib_used "$exported/reserved") >= 2048)) || fail "nothing was reserved"

  head -c 4M /dev/urandom >"$work/expected"
  cp "$work/expected" "$mnt/file"
  fallocate --punch-hole --offset 1000 --length 3MiB "$work/expected"
  fallocate --punch-hole --offset 1000 --length 3MiB "$mnt/file"
  (($(kib_used "$exported/file") < 1100)) || fail "nothing was freed"
  expect_sent ALLOCATE DEALLOCATE

  remount
  cp --sparse=auto --reflink=never "$mnt/file" "$mnt/copy"
  (($(kib_used "$exported/copy") < 1100)) || fail "the copy has no hole"
  cmp "$work/expected" "$mnt/file"
  cmp "$work/expected" "$exported/copy"
  expect_sent SEEK
}
