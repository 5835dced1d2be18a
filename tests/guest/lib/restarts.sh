# shellcheck shell=bash
# For scenarios about restarts: idle clients that hold state, and a trace of the replies that say GRACE.

restart_programs=${BASH_SOURCE[0]%/*}/restarts
tracing=/sys/kernel/tracing
declare -A holders

# hold NAME LOCKED [MODE FILE]...: returns once restarts/hold.pl holds its lock and delegations.
hold() {
  perl "$restart_programs/hold.pl" "$2" "$work/$1.ready" "$work/$1.release" "${@:3}" &
  holders[$1]=$!
  wait_until 120 is_ready_or_exited "$1"
  [[ -e $work/$1.ready ]] || fail "$1 did not get its state"
}

# hold_lock NAME N FILE: a local open keeps the file from being delegated, so the lock reaches the server.
hold_lock() {
  local writer
  exec {writer}>>"$exported/$3"
  hold "$1" "$work/client$2/$3" {writer}>&-
  exec {writer}>&-
  is_locked_on_server "$3"
}

is_ready_or_exited() {
  [[ -e $work/$1.ready ]] || has_exited "${holders[$1]}"
}

# release NAME: fails if that program has lost any of its state.
release() {
  : >"$work/$1.release"
  wait "${holders[$1]}" || fail "$1 has lost state"
}

# wake N: has that client notice a restart, and returns once it has reclaimed.
wake() {
  # Only an operation on state tells a 4.0 client, and it waits for the recovery.
  wakings=$((wakings + 1))
  : >"$work/client$1/woken$wakings"
}
wakings=0

# is_locked_on_server NAME: the server takes each client's lock in the kernel too.
is_locked_on_server() {
  [[ $(</proc/locks) =~ OFDLCK\ +ADVISORY\ +WRITE\ [-0-9]+\ [0-9a-f:]+:$(stat -c %i "$exported/$1")\  ]]
}

# trace_status NUMBER: from now on, the kernel lists each operation that any client sees fail so.
# Unlike the server's metrics, this has no gap at a restart.
trace_status() {
  local event=$tracing/events/nfs4/nfs4_xdr_status
  [[ -e $event ]] || mount -t tracefs tracefs "$tracing"
  echo "error == $1" >"$event/filter"
  echo 1 >"$event/enable"
  : >"$tracing/trace"
}

trace_grace() {
  trace_status 10013
}

# traced [GREP_ARGUMENT...]: prints the trace, or the lines that match.
traced() {
  grep nfs4_xdr_status "$tracing/trace" | grep "${@:-.}" || true
}

# trace_name N: prints what marks that client's lines in the trace. It replaces any running trace.
trace_name() {
  trace_status 2
  [[ ! -e $work/client$1/absent ]]
  traced -om1 '@[0-9a-f]* xid'
}

# is_traced_or_exited PID [GREP_ARGUMENT...]: Linux repeats a call for as long as it gets GRACE.
is_traced_or_exited() {
  has_exited "$1" || [[ $(traced "${@:2}") ]]
}
