# shellcheck shell=bash
# Runs nfs4d; see ../server.sh.

launch() {
  local pid starts_before command=("$server_program") table=("$exported" -o "$1")
  if [[ $exports_file ]]; then table=(--exports "$exports_file"); fi
  if ((server_user)); then
    chown "$server_user:$server_user" "$state_dir"
    command=(setpriv --reuid "$server_user" --regid "$server_user" --clear-groups "$server_program")
  fi
  starts_before=$(count_starts)
  # In a session of its own, the server outlives the scenario and answers the final unmount.
  # It must not inherit a working directory in its own mount, which would keep that busy.
  RUST_BACKTRACE=1 env --chdir=/ setsid "${command[@]}" serve "${table[@]}" --listen "$address:$port" \
    --state-dir "$state_dir" --lease "$lease" "${@:2}" >>"$server_log" 2>&1 &
  pid=$!
  disown "$pid"
  echo "$pid" >"$work/server.pid"
  wait_until 60 has_started_or_exited "$pid" "$starts_before" || fail "nfs4d did not start serving"
  if has_exited "$pid"; then fail "nfs4d exited at start"; fi
}

# Replaces the running server in place.
upgrade_server() {
  nfs4d upgrade --state-dir "$state_dir"
}

count_starts() {
  grep -c '^Serving ' "$server_log" || true
}

has_started_or_exited() {
  has_exited "$1" || (($(count_starts) > $2))
}

terminate() {
  local pid
  pid=$(<"$work/server.pid")
  kill "-$1" "$pid" || return
  wait_until 30 has_exited "$pid" && return
  kill -KILL "$pid"
  wait_until 30 has_exited "$pid"
  return 1
}
