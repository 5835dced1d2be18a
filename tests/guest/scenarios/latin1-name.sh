# shellcheck shell=bash
# A name that is not UTF-8 is stored and listed byte for byte.

scenario() {
  local name=$'caf\xe9'
  start_server no_root_squash
  mount_export
  echo text >"$mnt/$name"

  remount
  expect_output "$name" ls -A "$exported"
  expect_output "$name" ls -A "$mnt"
  expect_output text cat "$mnt/$name"
}
