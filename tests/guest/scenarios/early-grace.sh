# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# After a crash, an idle client with a lock and delegations holds up at most 5% of the other files.
only_server=nfs4d
time_limit=$(sized 400 3000)

# count_held_up FIRST LAST: opens those files for writing on client 2, and prints how many get GRACE.
# Only a fatal signal ends such an open, so a child makes them, and is replaced when it is held up.
count_held_up() {
  perl -e '
    my ($directory, $trace, $next, $last) = @ARGV;
    sub has_met_grace { open(my $lines, "<", $trace) or die "$trace: $!"; grep /nfs4_xdr_status/, <$lines> }
    my $held_up = 0;
    while ($next <= $last) {
      open(my $emptied, ">", $trace) or die "$trace: $!";
      my $child = open(my $progress, "-|") // die "fork: $!";
      if (!$child) {
        for ($next .. $last) {
          open(my $file, "+<", "$directory/$_") or die "open $_: $!";
          syswrite(STDOUT, ".");
        }
        exit;
      }
      vec(my $wanted, fileno $progress, 1) = 1;
      while ($next <= $last) {
        if (select(my $ready = $wanted, undef, undef, 0.2)) {
          $next += sysread($progress, my $dots, 4096) || die "the child has failed";
        } elsif (has_met_grace()) {
          kill KILL => $child;
          $next += length(<$progress>) + 1;
          $held_up++;
          last;
        }
      }
      close $progress;
      die "an open passed, but not at once" if $? == 0 && has_met_grace();
    }
    print $held_up;
  ' "$work/client2/files" "$tracing/trace" "$@"
}

scenario() {
  local files delegations file mode delegated=() others held_up
  files=$(sized 200 10000)
  delegations=$(sized 10 100)
  # The idle client does not notice the crash before it renews its lease.
  lease=3600
  mkdir "$exported/files"
  perl -e 'for (0 .. $ARGV[1] - 1) { open(my $file, ">", "$ARGV[0]/$_") or die $!; print $file "old\n" }' \
    "$exported/files" "$files"
  serve_separate_clients no_root_squash
  mount_client 1
  for ((file = 1; file <= delegations; file++)); do
    mode='<'
    if [[ $version != 4.0 ]] && ((file % 2)); then mode='+<'; fi
    delegated+=("$mode" "$work/client1/files/$file")
  done
  hold_lock lock 1 files/0
  hold delegations '' "${delegated[@]}"
  # The record is narrowed to these files 6 s after the client's last lock, and nothing shows when.
  sleep 10

  restart_server
  mount_client 2
  trace_grace
  others=$((files - delegations - 1))
  held_up=$(count_held_up $((delegations + 1)) $((files - 1)))
  report "$((others - held_up)) of $others other files opened for writing at once"
  ((held_up * 20 <= others)) || fail "$held_up of $others files were held up"
  # The client is still awaited, and the count can tell.
  expect_output 2 count_held_up 1 2

  wake 1
  is_locked_on_server files/0 || fail "the lock is lost"
  release lock
  release delegations
}
