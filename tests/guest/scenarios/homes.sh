# shellcheck shell=bash
# docs/tasks.md: a client mounts homes with autofs, and a user sees and meets a quota there.
versions=(4.2)
only_server=nfs4d
is_slow=1
time_limit=600
source "${BASH_SOURCE[0]%/*}/../lib/tasks.sh"

# autofs mounts nothing for its daemon's process group, which is the scenario's.
as_alice() {
  as_user "$alice" setsid --wait "$@"
}

mount_with_autofs() {
  modprobe autofs4
  mkdir -p /etc/auto.master.d
  trap 'rm -f /etc/auto.master.d/{home,plain}.autofs' EXIT
  printf '%s\n' "$work/plain $work/auto.plain" "$work/net -hosts" >/etc/auto.master.d/plain.autofs
  echo "* server:$work/srv/home/&" >auto.plain
  follow 'Homes with autofs' 1
  follow 'Homes with autofs' 2 on_client
  for point in home plain net; do
    wait_until 60 grep -q " $work/$point autofs" /proc/mounts
  done
  as_alice cp /etc/hosts home/alice/file
  cmp /etc/hosts srv/home/alice/file
  expect_error 'No such file' as_alice ls home/bob

  expect_error 'No such file' as_alice ls plain/alice
  expect_error 'No such file' as_alice ls net/server
  expect_error 'RPC' on_client showmount -e server
}

shows_the_quota() {
  [[ $(follow Quotas 3 on_client 2>&1) == *"server:$work/srv/home"*' 9216M  10240M '* ]]
}

meet_a_quota() {
  [[ $(follow Quotas 1) == *'alice '*' 9216M  10240M '* ]]
  if shows_the_quota; then fail "quota needs no rpc.rquotad"; fi
  follow Quotas 2
  wait_until 60 shows_the_quota || fail "$(follow Quotas 3 on_client 2>&1)"
  as_alice fallocate -l 10200M home/alice/large
  expect_error 'Disk quota exceeded' as_alice dd if=/dev/zero of=home/alice/more bs=1M count=48 conv=fsync
}

scenario() {
  modprobe -a loop quota_v2
  truncate -s 12G image
  mkfs.ext4 -q -O quota -N 1024 -J size=4 -E assume_storage_prezeroed=1 image
  mkdir -p srv/home
  mount -o loop image srv/home
  serve_as_on_the_page --no-delegations
  mount_with_autofs
  meet_a_quota
}
