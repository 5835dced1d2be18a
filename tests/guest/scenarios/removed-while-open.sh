# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# A client reads and writes its open file after another client has removed it.
only_server=nfs4d

scenario() {
  printf old >"$exported/file"
  serve_separate_clients no_root_squash
  mount_client 1
  mount_client 2
  # O_DIRECT sends each read and write to the server.
  expect_output oldnew perl -MFcntl=:DEFAULT,O_DIRECT -e '
    sysopen(my $file, $ARGV[0], O_RDWR | O_DIRECT) or die "open: $!";
    unlink $ARGV[1] or die "unlink: $!";
    sysseek($file, 3, 0) and syswrite($file, "new") or die "write: $!";
    sysseek($file, 0, 0) and sysread($file, $text, 6) or die "read: $!";
    close $file or die "close: $!";
    print $text;
  ' "$work/client1/file" "$work/client2/file"
  expect_output '' ls -A "$exported"
}
