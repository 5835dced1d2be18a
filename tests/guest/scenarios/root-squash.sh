# shellcheck shell=bash
# By default root acts as the anonymous user, and other users as themselves.

scenario() {
  mkdir -m 1777 "$exported/public"
  install -m 600 /dev/null "$exported/secret"
  start_server
  mount_export

  touch "$mnt/public/by-root"
  as_user 1000 touch "$mnt/public/by-user"
  expect_output $'65534 65534\n1000 1000' stat -c '%u %g' "$exported"/public/by-{root,user}
  expect_error 'Permission denied' cat "$mnt/secret"
  expect_error 'Permission denied' mkdir "$mnt/dir"
  expect_error 'Operation not permitted' chown 0 "$mnt/public/by-root"
}
