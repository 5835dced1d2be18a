# shellcheck shell=bash
# An `ro` export can be read, and refuses every change even from root on an `rw` mount.

scenario() {
  local refusal='Read-only file system'
  echo text >"$exported/file"
  start_server ro,no_root_squash
  mount_export rw

  expect_output text cat "$mnt/file"
  expect_error "$refusal" tee "$mnt/new" </dev/null
  expect_error "$refusal" tee -a "$mnt/file" <<<more
  expect_error "$refusal" mkdir "$mnt/dir"
  expect_error "$refusal" chmod 600 "$mnt/file"
  expect_error "$refusal" ln "$mnt/file" "$mnt/link"
  expect_error "$refusal" mv "$mnt/file" "$mnt/moved"
  expect_error "$refusal" rm -f "$mnt/file"
  expect_output 'file 644 5' find "$exported" -mindepth 1 -printf '%P %m %s\n'
}
