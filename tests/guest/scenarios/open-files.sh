# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# An open file outlasts a local replacement or chmod, a closed program runs on the server at once,
# and a lock goes when its export becomes read-only.
only_server=nfs4d

# outlasts COMMAND: another user reads and writes an open file after this has run on the server.
outlasts() {
  printf old >"$exported/file"
  chmod 666 "$exported/file"
  # O_DIRECT sends each read and write to the server.
  expect_output oldnew perl -MFcntl=:DEFAULT,O_DIRECT -e '
    $> = 4001;
    sysopen(my $file, $ARGV[0], O_RDWR | O_DIRECT) or die "open: $!";
    $> = 0;
    system($ARGV[1]) == 0 or die;
    sysseek($file, 3, 0) and syswrite($file, "new") or die "write: $!";
    sysseek($file, 0, 0) and sysread($file, $text, 6) or die "read: $!";
    close $file or die "close: $!";
    print $text;
  ' "$mnt/file" "cd $exported && $1"
}

is_locked_by_server() {
  grep -q "OFDLCK .*WRITE .*:$(stat -c %i "$exported/locked") " /proc/locks
}

scenario() {
  exports_file=$work/exports
  echo "$exported 127.0.0.1(rw,no_root_squash,fsid=0)" >"$exports_file"
  start_server
  mount_export lookupcache=none
  outlasts 'chmod 600 file'
  outlasts 'echo other >next && mv next file'

  printf '#!/bin/sh\necho runs\n' >script
  install script "$mnt/program"
  expect_output runs "$exported/program"

  exec 3>>"$mnt/locked"
  flock 3
  # This recalls any delegation, under which the client keeps the lock to itself.
  cat "$exported/locked"
  is_locked_by_server
  sed -i s/rw/ro/ "$exports_file"
  kill -HUP "$(<"$work/server.pid")"
  wait_until 30 grep -q reloaded "$server_log"
  if is_locked_by_server; then fail "the lock is still held"; fi
  expect_output runs sh "$mnt/program"
  exec 3>&-
}
