# shellcheck shell=bash
# shellcheck disable=SC2016 # the inner shells' variables
# A member of a failover group serves under the packaged unit, and then with the hooks and the drop-in
# of docs/high-availability.md. There it switches a former leader off through a simulated BMC.
versions=(4.2)
only_server=nfs4d
is_slow=1
time_limit=900
source "${BASH_SOURCE[0]%/*}/../lib/tasks.sh"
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
  wait_until 180 is_serving "$before"
}

stop_member() {
  inside systemctl stop nfs4d
  expect_output success property Result
}

# The member nfs-b leads, and then hangs. nsenter would stop with a child of its own, and never reap it.
hang_a_leader() {
  local before
  before=$(count_starts)
  inside setsid --fork unshare --uts sh -c 'hostname nfs-b && echo $$ >nfs-b.pid && exec "$@"' sh nfs4d serve "$exported" \
    --listen 10.0.0.12 --state-dir "$state_dir" --etcd http://10.0.0.11:2379 --group homes --etcd-timeout 30 >>"$server_log" 2>&1
  wait_until 120 is_serving "$before"
  inside kill -STOP "$(<nfs-b.pid)"
}

# OpenIPMI's simulator. The power is on while the process of nfs-b exists.
start_bmc() {
  inside sh -c 'echo 10.0.0.12 nfs-b-bmc >>/etc/hosts && echo secret >/etc/nfs4d/bmc-password'
  install /dev/stdin chassis <<'END'
#!/bin/sh
case $* in
  'set power 0') kill -KILL "$(cat nfs-b.pid)" ;;
  'get power') if [ -e "/proc/$(cat nfs-b.pid)" ]; then echo power:1; else echo power:0; fi ;;
esac
END
  printf '%s\n' 'name "bmc"' 'set_working_mc 0x20' 'startlan 1' 'addr 10.0.0.12 623' 'priv_limit admin' \
    "guid $(printf %032d 1)" endlan "chassis_control \"$work/chassis\"" 'user 2 true "admin" "secret" admin 10' >bmc.conf
  printf '%s\n' 'mc_setbmc 0x20' 'mc_add 0x20 0 no-device-sdrs 0 1 0 0x80 0 0' 'mc_enable 0x20' >bmc.commands
  inside ipmi_sim --nostdio --nopersist --state-dir "$work" --config-file bmc.conf --command-file bmc.commands &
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
  # Emulation needs the longer timeouts.
  inside sh -c 'printf "%s\n" NFS4D_ETCD_TIMEOUT=30 NFS4D_HOOK_TIMEOUT=120 >>/etc/default/nfs4d'
  inside sh -c 'echo "$0 10.0.0.0/24(rw,mp)" >/etc/exports' "$homes"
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
  start_bmc
  hang_a_leader
  start_member
  inside test ! -e "/proc/$(<nfs-b.pid)" || fail "the former leader is still switched on"
  writes_through 10.0.0.100
  stop_member
  expect_output '' inside ip -oneline address show to 10.0.0.100/32
  if inside mountpoint -q "$homes"; then fail "the disk is still mounted"; fi
}
