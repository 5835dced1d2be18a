# shellcheck shell=bash
# A new file's mode is limited by the umask, unless its directory has a default ACL.
versions=(4.2)

scenario() {
  mkdir "$exported/plain" "$exported/shared"
  # user::rwx,group::rwx,other::r-x
  setfattr -n system.posix_acl_default \
    -v 0x0200000001000700ffffffff04000700ffffffff20000500ffffffff "$exported/shared"
  start_server no_root_squash
  mount_export
  (
    umask 077
    touch "$mnt"/{plain,shared}/file
    mkdir "$mnt"/{plain,shared}/directory
    set -o noclobber
    : >"$mnt/plain/exclusive"
    : >"$mnt/shared/exclusive"
  )
  expect_output $'600\n600\n700' stat -c %a "$exported"/plain/{file,exclusive,directory}
  expect_output $'664\n664\n775' stat -c %a "$exported"/shared/{file,exclusive,directory}
}
