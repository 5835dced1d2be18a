# shellcheck shell=bash
# A setgid directory passes on its group, and ids that have no name survive a restart as numbers.

scenario() {
  local root
  install -d -g 4242 -m 2777 "$exported/shared"
  start_server no_root_squash
  mount_export

  as_user 1000 touch "$mnt/shared/file"
  as_user 1000 mkdir "$mnt/shared/dir"
  for root in "$mnt" "$exported"; do
    expect_output $'1000 4242 644\n1000 4242 2755' stat -c '%u %g %a' "$root"/shared/{file,dir}
  done

  touch "$mnt/nameless"
  chown 54321:3000000000 "$mnt/nameless"
  umount "$mnt"
  restart_server
  mount_export
  for root in "$mnt" "$exported"; do
    expect_output '54321 3000000000' stat -c '%u %g' "$root/nameless"
  done
}
