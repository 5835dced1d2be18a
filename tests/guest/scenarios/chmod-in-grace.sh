# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# A file's owner narrows its mode around a restart, and another user's cached writes still reach it.
only_server=nfs4d
time_limit=600

# User 1001 writes to the cache of client 1, which is cut off so that it can neither flush nor reclaim.
write_to_cache() {
  install -o 1000 -g 1000 -m 666 /dev/null "$exported/$1"
  perl -e '
    my ($path, $notes) = @ARGV;
    sub note { local $> = 0; open(my $note, ">", "$notes.$_[0]") or die "note: $!" }
    sub await { select(undef, undef, undef, 0.1) until -e "$notes.$_[0]" }
    $) = "1001 1001";
    $> = 1001;
    open(my $file, "+<", $path) or die "open: $!";
    note("opened");
    await("off");
    syswrite($file, "cached") or die "write: $!";
    note("written");
    await("release");
    close $file or die "close: $!";
  ' "$work/client1/$1" "$work/$1" &
  holders[$1]=$!
  wait_until 100 test -e "$work/$1.opened"
  switch_off 1
  : >"$work/$1.off"
  wait_until 100 test -e "$work/$1.written"
}

expect_written() {
  switch_on 1
  release "$1"
  expect_output cached cat "$exported/$1"
}

# chmod_after STOP: the owner is on another client.
chmod_after() {
  local chmod
  write_to_cache "$1"
  "$1"
  start_server "${server_arguments[@]}"
  trace_grace
  as_user 1000 chmod 600 "$work/client2/$1" &
  chmod=$!
  wait_until 100 is_traced_or_exited "$chmod"
  expect_written "$1"
  wait "$chmod"
  expect_output 600 stat -c %a "$exported/$1"
}

# Nothing can hold up a local chmod, but a planned stop has recorded the open.
chmod_while_stopped() {
  write_to_cache local
  stop_server
  chmod 600 "$exported/local"
  start_server "${server_arguments[@]}"
  expect_written local
}

# Nothing in a SETATTR tells a 4.0 client of the restart, so it must not wait for its own reclaim.
chmod_of_own_open_file() {
  local file
  install -o 1000 -m 666 /dev/null "$exported/own"
  exec {file}<"$work/client1/own"
  stop_server
  start_server "${server_arguments[@]}" {file}<&-
  trace_grace
  as_user 1000 chmod 600 "$work/client1/own"
  expect_output '' traced
  exec {file}<&-
}

scenario() {
  lease=900
  # In 4.0 the chmod may wait for a whole lease.
  [[ $version != 4.0 ]] || lease=90
  serve_separate_clients no_root_squash --no-delegations
  mount_client 1
  mount_client 2
  chmod_of_own_open_file
  chmod_after kill_server
  chmod_after stop_server
  chmod_while_stopped
}
