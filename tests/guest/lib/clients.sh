# shellcheck shell=bash
# Separate clients: each has a network namespace and a host name of its own.

use_reachable_address() {
  address=10.99.0.1
  ip address replace "$address/32" dev lo
}

# serve_separate_clients [OPTIONS [FLAG...]]: like start_server, on an address that they can reach.
serve_separate_clients() {
  use_reachable_address
  start_server "${1:-rw}" --allow 10.99.0.0/16 "${@:2}"
}

# add_client N: makes the network namespace clientN.
add_client() {
  local name=client$1
  # The namespace stays for later scenarios, since the final unmount needs its link.
  if [[ ! -e /run/netns/$name ]]; then
    ip -batch - <<END
netns add $name
link add $name type veth peer name eth0 netns $name
address add 10.99.$1.1/24 dev $name
link set $name up
END
    ip -netns "$name" -batch - <<END
link set lo up
address add 10.99.$1.2/24 dev eth0
link set eth0 up
route add default via 10.99.$1.1
END
  fi
}

# mount_client N [OPTIONS]: mounts the root at $work/clientN. Any process can use the mount.
mount_client() {
  local name=client$1
  add_client "$1"
  mkdir -p "$work/$name"
  # shellcheck disable=SC2016 # the inner shell's arguments
  nsenter "--net=/run/netns/$name" unshare --uts \
    sh -c 'echo "$1" >/proc/sys/kernel/hostname && exec mount -t nfs -o "$2" "$3" "$4"' sh \
    "$name" "vers=$version,port=$port,retry=0${2:+,$2}" "$address:/" "$work/$name"
}

# switch_off N: no packet passes, as if that client had lost power, until switch_on or the scenario's end.
# The server's end of the link goes down, since a client may give up when its own does.
switch_off() {
  # shellcheck disable=SC2064 # this call's client
  trap "switch_on $1" EXIT
  ip link set "client$1" down
}

switch_on() {
  ip link set "client$1" up
}
