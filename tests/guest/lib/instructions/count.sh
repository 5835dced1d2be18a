# shellcheck shell=bash
# count.sh SERVERS FLAGS ROW...: runs each row on each server, and writes /out/ROW.SERVER.json.
# The guest's clock advances 1 ns for each instruction, so busy time is a count of instructions.
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
export LC_ALL=C
lib=${0%/*}/..
source "$lib/scenario.sh"
source "$lib/mount.sh"
version=4.2
children=16
files=200
read -ra flags <<<"$2"

# Sets `busy` to the CPU's busy time, and `calls` to the number of RPCs that the client has sent.
read_counters() {
  local fields
  while read -ra fields; do
    if [[ ${fields[0]} == cpu0 ]]; then busy=${fields[7]}; fi
  done </proc/schedstat
  while read -ra fields; do
    if [[ ${fields[0]} == rpc ]]; then calls=${fields[1]}; fi
  done </proc/net/rpc/nfs
}

# On a terminal opentest would draw its progress.
quietly() {
  local output
  output=$("$@" 2>&1) || fail "$output"
}

count_opentest() {
  local busy calls start finish statistics
  # Both ends load their code and fill their caches.
  mount_export
  quietly opentest -n 2 -l 5 "$mnt"
  remount
  sync
  read_counters
  start=("$busy" "$calls")
  quietly opentest -n "$children" -l "$files" "$mnt"
  read_counters
  finish=("$busy" "$calls")
  statistics=$(</proc/self/mountstats)
  umount "$mnt"
  read_counters
  echo "$statistics" >"/out/opentest.$NFS_SERVER.mountstats"
  printf '{"creates": %d, "run": [%d, %d], "with_unmount": [%d, %d]}\n' $((children * files)) \
    $((finish[0] - start[0])) $((finish[1] - start[1])) $((busy - start[0])) $((calls - start[1]))
}

count_over_the_wire() {
  nfs4-bench metadata "$1" --server "$address:$port" --local-path "$exported" \
    --shrink 2 --rounds 1 --seconds 0.2 --json "${flags[@]}"
}

count_on_server() {
  local row
  source "$lib/server.sh"
  enter_workspace "/scratch/$NFS_SERVER"
  mkdir "$work" "$mnt" "$state_dir"
  mkdir -m 1777 "$exported"
  : >"$server_log"
  trap 'cp "$server_log" "/out/$NFS_SERVER.log"' EXIT
  lease=90
  start_server async,no_root_squash
  for row; do
    if [[ $row == opentest ]]; then count_opentest; else count_over_the_wire "$row"; fi >"/out/$row.$NFS_SERVER.json"
  done
  stop_server
}

echo "Linux $(uname -r), async exports"
rm -f /out/*.{nfs4d,knfsd}.json
for NFS_SERVER in $1; do
  (count_on_server "${@:3}")
done
