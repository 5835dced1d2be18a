# shellcheck shell=bash
# Removing entries while listing their directory page by page skips none and repeats none.
# The Linux client rereads a changed directory, so the READDIRs grow with the square of its size.
time_limit=$(sized 240 4800)

scenario() {
  local entries index name
  entries=$(sized 400 20000)
  [[ $version == 4.2 ]] || entries=1000
  mkdir "$exported/dir"
  # Long names fill the C library's buffer sooner, so that removals come between READDIRs.
  for ((index = 0; index < entries; index++)); do
    printf -v name '%0200d' "$index"
    : >"$exported/dir/$name"
  done
  start_server no_root_squash
  mount_export rsize=4096

  # shellcheck disable=SC2016 # Perl's variables
  expect_output "$entries" perl -e '
    chdir $ARGV[0] and opendir(my $dir, ".") or die "opendir: $!";
    my $removed = 0;
    while (defined(my $name = readdir $dir)) {
      next if $name =~ /^\./;
      unlink $name or die "unlink $name: $!";
      $removed++;
    }
    print $removed;
  ' "$mnt/dir"
  rmdir "$mnt/dir"
  expect_output '' ls -A "$exported"
}
