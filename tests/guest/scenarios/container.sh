# shellcheck shell=bash
# shellcheck disable=SC2016 # the inner shell's arguments
# podman builds and runs the image with the commands of docs/installing.md, and a client keeps an open
# file from one container to the next. The guest reaches no registry, so the base image is made of
# Debian's libraries, and the stage `build` is the program under test.
versions=(4.2)
only_server=nfs4d
is_slow=1
time_limit=900
source "${BASH_SOURCE[0]%/*}/../lib/tasks.sh"
staged=${page%/*}
page=$staged/installing.md

configure_podman() {
  export CONTAINERS_CONF=$work/containers.conf CONTAINERS_STORAGE_CONF=$work/storage.conf
  printf '%s\n' '[engine]' 'cgroup_manager = "cgroupfs"' 'events_logger = "none"' 'runtime = "crun"' \
    'pull_policy = "never"' >"$CONTAINERS_CONF"
  printf '%s\n' '[storage]' 'driver = "overlay"' "graphroot = \"$work/images\"" "runroot = \"$work/running\"" \
    >"$CONTAINERS_STORAGE_CONF"
  mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup
}

# run_container [OPTION...]: adds options of `podman run` to the page's command.
run_container() {
  local before command
  before=$(count_starts)
  command=$(commands_of 'In a container' 2)
  bash -c "${command/podman run/podman run --replace --name server $*}" >>"$server_log" 2>&1 &
  container=$!
  wait_until 180 has_started_or_exited "$container" "$before"
  if has_exited "$container"; then fail "the container has exited"; fi
}

stop_container() {
  podman stop --time 60 server
  wait "$container"
}

# A client's first open after a pause gets no delegation.
gets_a_delegation() {
  as_user "$alice" sh -c ': <>"$0"' "$mnt/delegated"
  grep -q "LEASE .*:$(stat -c %i "$data/delegated") " /proc/locks
}

scenario() {
  local data=$work/srv/data command
  install -d -o "$alice" "$data"
  configure_podman
  # A container outlives the process that started it.
  trap 'umount -cfl "$mnt"; podman rm --force --time 0 --all' EXIT
  podman import --quiet "$staged/container-base.tar" docker.io/library/debian:bookworm-slim
  command=$(commands_of 'In a container' 1)
  env --chdir "$staged" bash -c "${command/podman build/podman build --pull-never --build-context build=$staged/container-build}"

  run_container
  use_reachable_address
  mount_export
  as_user "$alice" sh -c 'mkdir "$0/a" && echo first >"$0/a/file" && chmod 666 "$0/a/file"' "$mnt"
  expect_output "$alice" stat -c %u "$data/a/file"
  exec 3>>"$mnt/a/file"
  stop_container
  mv "$data/a" "$data/b"
  run_container 3>&-
  echo second >&3
  exec 3>&-
  expect_output $'first\nsecond' cat "$data/b/file"
  stop_container

  run_container "$(commands_of 'In a container' 3)"
  wait_until 60 gets_a_delegation
  # This opens with O_NONBLOCK, which a kernel lease alone would fail.
  touch "$data/delegated"
  umount "$mnt"
  stop_container
  podman rm server
  trap - EXIT
}
