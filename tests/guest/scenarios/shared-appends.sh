# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# Two processes of one client each open, append to and close one file, over four connections.
time_limit=$(sized 240 1800)

append() {
  perl -e '
    for (1 .. $ARGV[1]) {
      open(my $file, ">>", $ARGV[0]) or die "open: $!";
      syswrite($file, "x") or die "write: $!";
      close $file or die "close: $!";
    }
  ' "$mnt/log" "$1"
}

scenario() {
  local rounds first connections
  rounds=$(sized 50 10000)
  [[ $version == 4.2 ]] || rounds=500
  start_server no_root_squash
  mount_export nconnect=4
  append "$rounds" &
  first=$!
  append "$rounds"
  wait "$first"
  expect_output $((2 * rounds)) stat -c %s "$exported/log"
  connections=$(ss -Htn state established "sport = :$port" | wc -l)
  ((connections == 4)) || fail "$connections connections"
}
