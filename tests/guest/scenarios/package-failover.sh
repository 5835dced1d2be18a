# shellcheck shell=bash
# shellcheck disable=SC2016 # the inner shells' variables
# A member of a failover group serves under the packaged unit, and then with the hooks and the drop-in
# of docs/high-availability.md. It is the only member, so it has no host to fence.
versions=(4.2)
only_server=nfs4d
is_slow=1
time_limit=900
source "${BASH_SOURCE[0]%/*}/../lib/tasks.sh"
unset -f systemctl
source "${BASH_SOURCE[0]%/*}/../lib/systemd.sh"
page=$staged/high-availability.md

# install_block N FILE
install_block() {
  commands_of 'A worked example' "$1" | inside install -D /dev/stdin "$2"
}

is_serving() {
  (($(count_starts) > $1))
}

# start_member: a member is ready for systemd before it is elected.
start_member() {
  local before
  before=$(count_starts)
  inside systemctl start nfs4d
  wait_until 120 is_serving "$before"
}

stop_member() {
  inside systemctl stop nfs4d
  expect_output success property Result
}

# writes_through ADDRESS
writes_through() {
  inside mount -t nfs -o "vers=$version,retry=0" "$1:$homes" "$mnt"
  inside sh -c 'echo text >"$0"' "$mnt/$1"
  inside umount "$mnt"
  expect_output text inside cat "$homes/$1"
}

scenario() {
  local homes=$work/srv/homes disk
  mkdir -p "$homes"
  truncate -s 32M image
  mkfs.ext4 -q -E root_owner=65534:65534 image
  modprobe -a loop veth
  disk=$(losetup --find --show image)
  # shellcheck disable=SC2064 # this disk
  trap "losetup --detach $disk" EXIT
  mkdir -p /dev/disk/by-label
  ln -sf "$disk" /dev/disk/by-label/homes

  unit nfs4d.service.d/log.conf '[Service]' "StandardOutput=append:$server_log"
  boot 'etc usr var' --net
  inside ip -batch - <<END
link add eth0 type veth peer name switch
link set switch up
link set eth0 up
address add 10.0.0.11/24 dev eth0
address add 10.0.0.12/24 dev eth0
address add 10.0.0.13/24 dev eth0
END
  inside etcd --data-dir "$work/etcd" --listen-client-urls http://0.0.0.0:2379 \
    --advertise-client-urls http://10.0.0.11:2379 --listen-peer-urls http://127.0.0.1:2380 2>etcd.log &
  install_package
  install_block 1 /etc/default/nfs4d
  install_block 2 /etc/nfs4d/promote
  install_block 3 /etc/nfs4d/demote
  # Emulation needs the longer timeout.
  inside sh -c 'echo NFS4D_ETCD_TIMEOUT=30 >>/etc/default/nfs4d && echo "$0 10.0.0.0/24(rw,mp)" >/etc/exports' "$homes"
  wait_until 180 grep -qs 'ready to serve' etcd.log

  inside sed -i 's/^NFS4D_ON_/#&/' /etc/default/nfs4d
  inside mount "$disk" "$homes"
  start_member
  writes_through 10.0.0.11
  stop_member
  inside umount "$homes"

  inside sed -i 's/^#NFS4D_ON_/NFS4D_ON_/' /etc/default/nfs4d
  install_block 4 "$work/units/nfs4d.service.d/override.conf"
  inside systemctl daemon-reload
  start_member
  writes_through 10.0.0.100
  stop_member
  expect_output '' inside ip -oneline address show to 10.0.0.100/32
  if inside mountpoint -q "$homes"; then fail "the disk is still mounted"; fi
}
