# shellcheck shell=bash
# A program writes under a lock while the serving member of a group is killed, and sees no error.
versions=(4.2)
only_server=nfs4d
time_limit=600

has_standby() {
  [[ $(nfs4d status --json --state-dir "$state_dir") == *'"standbys":["'* ]]
}

scenario() {
  local etcd=http://127.0.0.1:2379 flags standby killed
  address=10.98.0.1
  etcd --data-dir "$work/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls http://127.0.0.1:2380 2>"$work/etcd.log" &
  wait_until 180 grep -qs 'ready to serve' "$work/etcd.log"
  # Emulation needs the longer timeout. A delegation would keep the lock from the server.
  flags=(--etcd "$etcd" --group guest --etcd-timeout 30 --no-delegations --allow "$address")
  start_server no_root_squash "${flags[@]}" --on-promote "ip address replace $address/32 dev lo"
  nfs4d serve "$exported" -o no_root_squash --listen "$address:$port" --lease "$lease" \
    --state-dir "$work/standby" "${flags[@]}" >>"$server_log" 2>&1 &
  standby=$!
  wait_until 60 has_standby

  mount_export
  start_writer "$mnt/lines" 0
  writes_on
  kill_server
  killed=$SECONDS
  wait_until 150 has_started_or_exited "$standby" 1
  writes_on
  report "writing resumed $((SECONDS - killed)) s after the kill, with --etcd-timeout 30"
  [[ $(nfs4d locks --state-dir "$work/standby") == *holds*write*/lines ]] || fail "the lock is lost"

  stop_writer "$exported/lines"
  umount "$mnt"
  kill "$standby"
  wait "$standby"
}
