# shellcheck shell=bash
# Extended attributes are those of the exported file, and the kernel decides who may change them.
versions=(4.2)

scenario() {
  touch "$exported/file"
  setfattr -n user.local -v here "$exported/file"
  setfattr -n trusted.hidden -v secret "$exported/file"
  start_server no_root_squash
  mount_export
  setfattr -n user.colour -v blue "$mnt/file"
  setfattr -n user.colour -v red "$mnt"
  expect_output blue getfattr --absolute-names --only-values -n user.colour "$exported/file"
  expect_error "Permission denied" as_user 1000 setfattr -n user.colour -v green "$mnt/file"

  remount
  expect_output red getfattr --absolute-names --only-values -n user.colour "$mnt"
  setfattr -x user.colour "$mnt/file"
  expect_error "No such attribute" getfattr -n user.colour "$mnt/file"
  expect_output "# file: $mnt/file"$'\nuser.local="here"' \
    getfattr --absolute-names --dump -m '^(user|trusted)' "$mnt/file"
}
