# shellcheck shell=bash
# Runs the guest kernel's own server, as the reference; see ../server.sh.
# It admits every client and ignores nfs4d's flags. It cannot be killed, so a crash is a shutdown,
# which also forgets all state but the client records.

launch() {
  if [[ ! -e /proc/fs/nfsd/threads ]]; then
    modprobe nfsd
    mount -t nfsd nfsd /proc/fs/nfsd
    mkdir -p /run/rpc_pipefs
    mountpoint -q /run/rpc_pipefs || mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
    # Debian's file turns on manage-gids, which is not the exports(5) default.
    printf '[general]\npipefs-directory=/run/rpc_pipefs\n' >/etc/nfs.conf
  fi
  start_daemon nfsdcld --foreground --storagedir "$state_dir"
  # If nfsdcld is late the kernel does without it, and then starts with a needless grace period.
  wait_until 60 is_watching $! || fail "nfsdcld did not start"
  exportfs -i -o "rw,sync,secure,root_squash,no_subtree_check,fsid=0,$1" "*:$exported"
  start_daemon rpc.mountd --foreground -N 2 -N 3
  rpc.nfsd -N 3 --no-udp --port "$port" --lease-time "$lease" --grace-time "$lease" 8 >>"$server_log" 2>&1
}

start_daemon() {
  setsid "$@" >>"$server_log" 2>&1 &
  disown $!
  echo $! >>"$work/server.pid"
}

is_watching() {
  grep -qs ^inotify "/proc/$1/fdinfo/"*
}

terminate() {
  local pid status=0
  for pid in $(<"$work/server.pid"); do
    kill -KILL "$pid" && wait_until 30 has_exited "$pid" || status=1
  done
  rm "$work/server.pid"
  rpc.nfsd 0 || status=1
  exportfs -ua || status=1
  return "$status"
}
