# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# A signal interrupts copy_file_range, and the client's OFFLOAD_CANCEL ends the server's copy.
versions=(4.2)
only_server=nfs4d

# The files stay open after the signal, since closing them would end the copy too.
copy_until_interrupted() {
  exec perl -e '
    my $size = -s $ARGV[0];
    open(my $source, "<", $ARGV[0]) or die "open: $!";
    open(my $target, ">", $ARGV[1]) or die "open: $!";
    $SIG{USR1} = sub {};
    my $copy = sub { syscall(326, fileno $source, 0, fileno $target, 0, $size, 0) }; # copy_file_range
    $copy->() == -1 && $!{EINTR} or die "the copy was not interrupted: $!";
    open(my $note, ">", "interrupted") or die "open: $!";
    select(undef, undef, undef, 0.1) until -e "again";
    my $first = $target;
    undef $target;
    open($target, ">", "$ARGV[1]2") or die "open: $!";
    $copy->() == $size or die "the second copy: $!";
    close $target or die "close: $!";
  ' "$mnt/source" "$mnt/target"
}

has_sent() {
  (($(sent "$1") > 0))
}

scenario() {
  local copier size
  export NFS4D_STATE_DIR=$state_dir
  perl -e 'print "$_\n" x (1 << 19) for "a" .. "p"' >"$exported/source"
  start_server no_root_squash
  mount_export
  # The server copies a mebibyte, and then waits for a minute.
  nfs4d limit --client 127.0.0.1 --bytes 16K
  copy_until_interrupted &
  copier=$!
  wait_until 60 has_sent COPY
  wait_until 60 test -s "$exported/target"
  kill -USR1 "$copier"
  wait_until 60 test -e interrupted
  wait_until 60 has_sent OFFLOAD_CANCEL

  size=$(stat -c %s "$exported/target")
  ((size < 16 << 20)) || fail "the copy was over before it was cancelled"
  nfs4d limit --client 127.0.0.1 --remove
  # The first copy would go on while the second runs.
  : >again
  wait "$copier"
  expect_output 2 sent COPY
  cmp "$exported/source" "$exported/target2"
  expect_output "$size" stat -c %s "$exported/target"
  cmp -n "$size" "$exported/source" "$exported/target"
}
