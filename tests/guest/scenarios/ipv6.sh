# shellcheck shell=bash
# The server can be mounted over IPv6.

scenario() {
  address='[::1]'
  echo down >"$exported/local"
  start_server no_root_squash
  mount_export proto=tcp6

  expect_output down cat "$mnt/local"
  echo up >"$mnt/remote"
  expect_output up cat "$exported/remote"
}
