# shellcheck shell=bash
# An exclusive create leaves the requested mode and the current time, with no trace of its verifier.
# The file's owner can write, commit and truncate it even when that mode is read-only.

scenario() {
  local before after file time times
  chown 1000:1000 "$exported"
  start_server
  mount_export

  before=$EPOCHSECONDS
  # shellcheck disable=SC2016 # Perl's variables
  as_user 1000 perl -MFcntl -MIO::Handle -e '
    chdir $ARGV[0] or die "chdir: $!";
    sysopen(my $untouched, "untouched", O_WRONLY | O_CREAT | O_EXCL, 0640) or die "create: $!";
    close $untouched or die "close: $!";

    sysopen(my $file, "read-only", O_WRONLY | O_CREAT | O_EXCL, 0444) or die "create: $!";
    syswrite($file, "kept, then cut") == 14 or die "write: $!";
    # More than one WRITE, so that the client sends them unstable and has to COMMIT.
    syswrite($file, "x" x 3_000_000) == 3_000_000 or die "write: $!";
    $file->sync or die "fsync: $!";
    truncate($file, 4) or die "truncate: $!";
    close $file or die "close: $!";
  ' "$mnt"
  after=$EPOCHSECONDS

  for file in "$mnt/untouched" "$exported/untouched"; do
    expect_output '640 1000 1000 0' stat -c '%a %u %g %s' "$file"
    times=$(stat -c '%X %Y' "$file")
    for time in $times; do
      ((before - 1 <= time && time <= after)) || fail "$file: time $time is outside $before..$after"
    done
  done
  expect_output '444 4' stat -c '%a %s' "$exported/read-only"
  expect_output kept cat "$exported/read-only"
  expect_error 'Permission denied' as_user 1000 tee "$mnt/read-only" </dev/null
}
