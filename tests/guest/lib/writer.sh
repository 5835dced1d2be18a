# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# A program that writes numbered lines under a lock. Linux fails each write once it has lost a lock.

# start_writer FILE [PAUSE]: it adds a byte to a local file for each line, and pauses for so many seconds.
start_writer() {
  : >"$work/tally"
  perl -MFcntl -MIO::Handle -e '
    my ($work, $path, $pause) = @ARGV;
    open(my $file, "+>", $path) or die "open: $!";
    open(my $tally, ">>", "$work/tally") or die "tally: $!";
    fcntl($file, F_SETLK, my $lock = pack("ssx4qqix4", F_WRLCK, 0, 0, 0, 0)) or die "fcntl: $!";
    for (my $line = 1; !-e "$work/stop"; $line++) {
      syswrite($file, "$line\n") or die "write: $!";
      $line % 4 or $file->sync or die "fsync: $!";
      syswrite($tally, ".");
      select(undef, undef, undef, $pause);
    }
    close $file or die "close: $!";
  ' "$work" "$1" "${2:-0.1}" &
  writer=$!
}

has_written() {
  local tally
  tally=$(<"$work/tally")
  ((${#tally} >= $1)) || has_exited "$writer"
}

# Waits for two syncs, since one may have been over already.
writes_on() {
  local tally
  tally=$(<"$work/tally")
  wait_until 150 has_written $((${#tally} + 8)) || fail "the program has stopped writing"
  ! has_exited "$writer" || fail "the program has failed"
}

# stop_writer EXPORTED_FILE: the server must have every line.
stop_writer() {
  local tally
  : >"$work/stop"
  wait "$writer"
  tally=$(<"$work/tally")
  seq ${#tally} | cmp - "$1"
}
