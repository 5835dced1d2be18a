# shellcheck shell=bash
# Runs nfs4d as the packaged unit, for scenarios/package-features.sh; see ../server.sh.
source "${BASH_SOURCE[0]%/*}/nfs4d.sh"

launch() {
  local table=("$exported" -o "$1")
  if [[ $exports_file ]]; then table=(--exports "$exports_file"); fi
  ((server_user == 0)) || fail "the unit runs as root"
  echo "ARGUMENTS=\"$(printf "'%s' " "${table[@]}" --listen "$address:$port" \
    --state-dir "$state_dir" --lease "$lease" "${@:2}")\"" >/run/nfs4d.arguments
  ln -sf "$server_log" /run/nfs4d.log
  systemctl start nfs4d
  systemctl show --property MainPID --value nfs4d >"$work/server.pid"
  grep -q '^Seccomp:.2' "/proc/$(<"$work/server.pid")/status" || fail "the unit's filter is not in force"
}

terminate() {
  local pid
  pid=$(<"$work/server.pid")
  if has_exited "$pid"; then return 1; fi
  if [[ $1 == KILL ]]; then kill -KILL "$pid"; fi
  systemctl stop nfs4d
  [[ $1 == KILL || $(systemctl show --property Result --value nfs4d) == success ]]
}
