# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# fcntl locks that are held locally and over NFS exclude each other.
only_server=nfs4d

# contend HOLDER RIVAL: the first path's lock on bytes 0 to 9 is in the way until it is released.
contend() {
  expect_output 'overlapping refused, adjacent granted, released granted' perl -MFcntl -e '
    my ($holder, $rival) = map { open(my $file, "+<", $_) or die "open $_: $!"; $file } @ARGV;
    sub set {
      my ($file, $type, $start) = @_;
      return "granted" if fcntl($file, F_SETLK, my $lock = pack("ssx4qqix4", $type, 0, $start, 10, 0));
      $!{EAGAIN} ? "refused" : die "fcntl: $!";
    }
    set($holder, F_WRLCK, 0) eq "granted" or die "the first lock was refused";
    print "overlapping ", set($rival, F_WRLCK, 9), ", adjacent ", set($rival, F_WRLCK, 10);
    set($holder, F_UNLCK, 0);
    print ", released ", set($rival, F_WRLCK, 0);
  ' "$@"
}

scenario() {
  touch "$exported"/{a,b,c}
  start_server no_root_squash
  mount_export
  contend "$mnt/a" "$exported/a"
  contend "$exported/b" "$mnt/b"

  # A lock that the client took by itself, under a delegation, is on the server before a local open returns.
  perl -MFcntl -e '
    my $lock = pack("ssx4qqix4", F_WRLCK, 0, 0, 0, 0);
    open(my $remote, "+<", $ARGV[0]) or die "open: $!";
    fcntl($remote, F_SETLK, $lock) or die "fcntl: $!";
    open(my $local, "+<", $ARGV[1]) or die "local open: $!";
    !fcntl($local, F_SETLK, $lock) && $!{EAGAIN} or die "the local lock was not refused: $!";
  ' "$mnt/c" "$exported/c"
}
