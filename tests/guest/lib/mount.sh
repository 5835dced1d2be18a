# shellcheck shell=bash
# Mounts the server with the stock Linux client.

# mount_export [OPTIONS [DIRECTORY]]: mounts the root at $mnt, in the scenario's $version.
mount_export() {
  mount -t nfs -o "vers=$version,port=$port,retry=0${1:+,$1}" "$address:/" "${2:-$mnt}"
}

# remount [OPTIONS]: makes the client forget all that it has cached.
remount() {
  umount "$mnt"
  mount_export "${1:-}"
}

# Unmounts everything under $work, innermost first. Fails if that took force.
unmount_all() {
  local point points=() status=0
  while read -r _ point _; do
    if [[ $point == "$work"/* ]]; then points=("$point" "${points[@]}"); fi
  done </proc/mounts
  for point in "${points[@]}"; do
    # Processes that were just killed may keep it busy for a moment.
    wait_until 5 timeout -s KILL 30 umount -ci "$point" && continue
    timeout -s KILL 30 umount -cifl "$point"
    status=1
  done
  return "$status"
}
