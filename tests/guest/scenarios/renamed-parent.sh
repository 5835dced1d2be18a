# shellcheck shell=bash
# A directory's handle keeps working when its parent is renamed, over NFS or locally.

scenario() {
  mkdir -p "$exported/a/b"
  start_server no_root_squash
  mount_export
  cd "$mnt/a/b" || return

  mv "$mnt/a" "$mnt/renamed-remotely"
  echo one >first
  expect_output one cat "$exported/renamed-remotely/b/first"

  mv "$exported/renamed-remotely" "$exported/renamed-locally"
  echo two >second
  expect_output two cat "$exported/renamed-locally/b/second"
}
