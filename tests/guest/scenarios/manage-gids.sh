# shellcheck shell=bash
# With --manage-gids a user has the groups that the server's name service gives, and no others.
versions=(4.2)
only_server=nfs4d

as_carol() {
  setpriv --reuid 1600 --regid 1600 --groups 5021 "$@"
}

scenario() {
  local group
  if ! grep -q ^carol: /etc/passwd; then
    echo carol:x:1600:1600::/:/bin/sh >>/etc/passwd
    for group in {5001..5020}; do echo "group$group:x:$group:carol"; done >>/etc/group
  fi
  install -d -g 5020 -m 770 "$exported/member"
  install -d -g 5021 -m 770 "$exported/claimed"
  start_server rw --manage-gids
  mount_export

  as_carol touch "$mnt/member/file"
  expect_output 1600 stat -c %u "$exported/member/file"
  expect_error 'Permission denied' as_carol touch "$mnt/claimed/file"
}
