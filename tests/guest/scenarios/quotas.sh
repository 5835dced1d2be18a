# shellcheck shell=bash
# Quotas and reserved blocks apply to the caller, though the server is root.
versions=(4.2)

# Gives a uid a hard limit in KiB, with quotactl(Q_SETQUOTA) as x86-64 numbers it.
set_quota() {
  perl -e '
    my ($device, $uid, $limit) = @ARGV;
    my $quota = pack "Q8 L x4", $limit, (0) x 7, 1;
    syscall(179, 0x80000800, $device, $uid + 0, $quota) == 0 or die "quotactl: $!\n";
  ' "$(findmnt -no SOURCE "$exported")" "$1" "$2"
}

scenario() {
  truncate -s 12M "$work/image"
  mkfs.ext4 -q -m 50 -O quota "$work/image"
  modprobe -a loop quota_v2
  mount -o loop,usrquota "$work/image" "$exported"
  chmod 1777 "$exported"
  set_quota 1000 512
  start_server no_root_squash
  mount_export

  local fill=(dd if=/dev/zero bs=1M conv=fsync status=none)
  expect_error 'Disk quota exceeded' as_user 1000 "${fill[@]}" of="$mnt/written" count=1
  [[ $NFS_SERVER != nfs4d ]] || wait_until 30 grep -qF "(uid 1000, $exported/written): disk quota exceeded" "$server_log"
  expect_error 'Disk quota exceeded' as_user 1000 fallocate -l 1M "$mnt/allocated"

  # This would fit if it could use the reserved half.
  expect_error 'No space left on device' as_user 1001 "${fill[@]}" of="$mnt/large" count=6
  "${fill[@]}" of="$mnt/by-root" count=3

  # The server keeps the small disk busy.
  umount "$mnt"
  stop_server
}
