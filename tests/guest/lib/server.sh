# shellcheck shell=bash
# Starts and stops the server that NFS_SERVER names, or as NFS_LAUNCHER says. Its state directory
# and log last for the whole scenario, across restarts.
#
# Each file in servers/ defines `launch OPTIONS [FLAG...]`, which returns once the server is
# serving, and `terminate SIGNAL`, which returns once it is gone and fails if it had died before.
source "${BASH_SOURCE[0]%/*}/servers/${NFS_LAUNCHER:-$NFS_SERVER}.sh"

# A scenario may change these before it starts the server.
address=127.0.0.1 # an IPv6 address goes in brackets
port=2049
lease=20
server_user=0
server_program=nfs4d
exports_file= # nfs4d serves this in place of $exported

# start_server [OPTIONS [FLAG...]]: serves $exported. OPTIONS add to rw,sync,secure,root_squash.
start_server() {
  server_arguments=("${1:-rw}" "${@:2}")
  : >"$work/server.started"
  launch "${server_arguments[@]}"
}

server_is_started() {
  [[ -e $work/server.started ]]
}

stop_server() {
  rm "$work/server.started"
  terminate TERM
}

# Ends the server as a crash would.
kill_server() {
  rm "$work/server.started"
  terminate KILL
}

# restart_server [OPTIONS [FLAG...]]: kills and starts the server, by default as it was last started.
restart_server() {
  kill_server
  if (($#)); then start_server "$@"; else start_server "${server_arguments[@]}"; fi
}

# on_knfsd COMMAND...: runs a function with knfsd in place of nfs4d, which has been stopped.
on_knfsd() (
  source "${BASH_SOURCE[0]%/*}/servers/knfsd.sh"
  rm "$work/server.pid"
  trap 'if server_is_started; then unmount_all; stop_server; fi' EXIT
  port=20491
  "$@"
)
