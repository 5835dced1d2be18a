# shellcheck shell=bash
# The README's commands give an ordinary user a writable share, and tell root how to get one. At full size,
# mistakes give the errors that docs/mounting.md explains.
versions=(4.2)
only_server=nfs4d
time_limit=240

# refused MESSAGE OPTIONS [PATH]
refused() {
  expect_error "$1" mount -t nfs -o "retry=0,$2" "127.0.0.1:${3:-/}" "$mnt"
}

follow_the_readme() {
  install -d -o 1000 -g 1000 home home/share
  HOME=$work/home setpriv --reuid 1000 --regid 1000 --clear-groups nfs4d serve home/share >banner 2>>"$server_log" &
  wait_until 60 grep -q 'mount -t nfs4 127.0.0.1:/ /mnt' banner
  mount -t nfs4 127.0.0.1:/ "$mnt"
  as_user 1000 cp /etc/hosts "$mnt/by-user"
  expect_output 1000 stat -c %u home/share/by-user
  expect_error 'Permission denied' as_user 1001 cp /etc/hosts "$mnt/by-another"
  wait_until 60 grep -q all_squash "$server_log"
  umount "$mnt"
  kill $!
  wait $!
}

# Both of the banner's remedies work.
follow_it_as_root() {
  local advised
  export NFS4D_STATE_DIR=$state_dir
  mkdir share
  nfs4d serve share >banner 2>>"$server_log" &
  wait_until 60 grep -q "chown USER $work/share" banner
  advised=$(sed -n "s/.*trust clients' root: //p" banner)
  mount -t nfs4 127.0.0.1:/ "$mnt"
  expect_error 'Permission denied' touch "$mnt/by-root"
  chown 1000 share
  wait_until 60 as_user 1000 touch "$mnt/by-user"
  umount "$mnt"
  kill $!
  wait $!

  : >banner
  $advised >banner 2>>"$server_log" &
  wait_until 60 grep -q Serving banner
  mount -t nfs4 127.0.0.1:/ "$mnt"
  touch "$mnt/by-root"
  umount "$mnt"
  kill $!
  wait $!
}

make_mistakes() {
  port=20492
  refused 'Connection refused' "port=$port"
  exports_file=$work/exports
  chown 1000:1000 "$exported"
  echo "$exported 127.0.0.1(rw,fsid=0)" >"$exports_file"
  start_server
  refused 'No such file or directory' "vers=4,port=$port" "$exported"
  refused 'Operation not permitted' "vers=4,port=$port,noresvport"
  refused 'Connection refused' "vers=3,nolock,port=$port"
  mount_export
  expect_error 'Permission denied' touch "$mnt/by-root"
  as_user 1000 touch "$mnt/by-user"

  stop_server
  rm -r "${state_dir:?}"/*
  start_server
  expect_error 'Stale file handle' as_user 1000 mkdir "$mnt/new"
  umount "$mnt"

  echo "$exported 10.1.0.1(rw)" >"$exports_file"
  restart_server
  refused 'access denied by server' "vers=4,port=$port"
}

scenario() {
  follow_the_readme
  follow_it_as_root
  if ((NFS4D_TEST_FULL)); then make_mistakes; fi
}
