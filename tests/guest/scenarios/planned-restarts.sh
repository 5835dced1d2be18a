# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# One client builds, one is idle with a lock and delegations, and one is switched off with the same.
# Through planned restarts no program sees an error, no lock is lost or shared, and only a fourth
# client, which tries for those locks, gets GRACE. The full size begins with an earlier nfs4d.
only_server=nfs4d
time_limit=$(sized 600 2400)

builder=1 idle=2 off=3 rival=4
# The client that is off stays awaited, as long as each restart comes within this time of the last.
long_lease=900

has_built() {
  local tally
  has_exited "$build" && fail "the build has failed"
  tally=$(<"$work/tally")
  ((${#tally} >= $1))
}

builds_on() {
  local tally
  tally=$(<"$work/tally")
  wait_until 200 has_built $((${#tally} + 4)) || fail "the build is stuck: $(traced)"
}

# hold_delegations N: of new files, since the server recalls those that are reclaimed.
hold_delegations() {
  local name=delegated$((++batches)) mode='+<'
  [[ $version != 4.0 ]] || mode='<'
  mkdir "$exported/$name"
  echo old >"$exported/$name/a"
  echo old >"$exported/$name/b"
  hold "$name" '' '<' "$work/client$1/$name/a" "$mode" "$work/client$1/$name/b"
}

# rival_is_refused N: tries for that client's lock. Sets `refusal` to DENIED or GRACE.
rival_is_refused() {
  local attempt before status=0
  before=$(traced -c "$rival_name")
  perl -MFcntl -e '
    open(my $file, "+<", $ARGV[0]) or die "open: $!";
    fcntl($file, F_SETLK, my $lock = pack("ssx4qqix4", F_WRLCK, 0, 0, 0, 0)) and die "the lock is shared";
    $!{EAGAIN} or die "fcntl: $!";
  ' "$work/client$rival/locked$1" &
  attempt=$!
  wait_until 100 rival_has_an_answer "$attempt" "$before"
  kill "$attempt" 2>/dev/null || true
  wait "$attempt" || status=$?
  case $status in
    0) refusal=DENIED ;;
    143) refusal=GRACE ;;
    *) fail "client $1's lock did not keep the rival out" ;;
  esac
}

rival_has_an_answer() {
  has_exited "$1" || (($(traced -c "$rival_name") > $2))
}

comes_back_to_its_lock() {
  wake "$1"
  is_locked_on_server "locked$1" || fail "client $1 has lost its lock"
}

grace_is_over() {
  [[ $(nfs4d status --json --state-dir "$state_dir") == *'"grace":false'* ]]
}

# The earlier program's records name no files, so the next start waits for every client.
upgrade_from_earlier() {
  stop_server
  server_program=nfs4d
  lease=$long_lease
  start_server "${server_arguments[@]}"
  rival_is_refused "$off"
  switch_on "$off"
  comes_back_to_its_lock "$off"
  comes_back_to_its_lock "$idle"
  wait_until 300 grace_is_over
  builds_on
  hold_delegations "$idle"
  hold_delegations "$off"
  switch_off "$off"
}

scenario() {
  local client build batches=0 rival_name refusal restart restarts name tally
  server_program=$(sized nfs4d nfs4d-earlier)
  # In 4.0 the upgrade from the earlier program costs one of its leases.
  lease=$(sized "$long_lease" 120)
  serve_separate_clients no_root_squash
  for client in "$builder" "$idle" "$off" "$rival"; do
    mount_client "$client"
  done
  rival_name=$(trace_name "$rival")
  trace_grace
  for client in "$idle" "$off"; do
    echo old >"$exported/locked$client"
    hold_lock "lock$client" "$client" "locked$client"
    hold_delegations "$client"
  done
  switch_off "$off"
  install -d -o 1000 -g 1000 "$exported/build"
  install -o 1000 /dev/null "$work/tally"
  as_user 1000 perl "$restart_programs/build.pl" "$work/client$builder/build" "$exported/build" "$work/tally" "$work/stop" &
  build=$!
  builds_on
  if [[ $server_program != nfs4d ]]; then
    upgrade_from_earlier
    trace_grace
  fi

  restarts=$(sized 2 10)
  for ((restart = 1; restart <= restarts; restart++)); do
    if ((restart % 2)); then
      stop_server
      start_server "${server_arguments[@]}"
    else
      upgrade_server
    fi
    builds_on
    expect_output '' traced -v "$rival_name"
    rival_is_refused "$off"
    # This also shows that the trace finds a GRACE.
    [[ $refusal == GRACE ]] || fail "restart $restart: the client that is off is not awaited"
    rival_is_refused "$idle"
    # Otherwise it sleeps through this run of the server.
    if ((restart % 3 == 1)); then
      comes_back_to_its_lock "$idle"
      hold_delegations "$idle"
    fi
  done

  switch_on "$off"
  comes_back_to_its_lock "$off"
  comes_back_to_its_lock "$idle"
  : >"$work/stop"
  wait "$build"
  expect_output '' traced -v "$rival_name"
  for name in "${!holders[@]}"; do
    release "$name"
  done
  expect_output $'old\nnew\nold\nnew' cat "$exported/locked$idle" "$exported/locked$off"
  tally=$(<"$work/tally")
  report "$restarts restarts in ${#tally} steps of the build; GRACE went to the rival alone"
}
