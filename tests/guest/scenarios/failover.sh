# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# A program writes under a lock while the serving member of a group is killed, and sees no error.
versions=(4.2)
only_server=nfs4d
time_limit=600

# Writes numbered lines until told to stop, and adds a byte to a local file for each.
write_under_lock() {
  perl -MFcntl -MIO::Handle -e '
    my ($path, $tally, $stop) = @ARGV;
    open(my $file, "+>", $path) or die "open: $!";
    open(my $done, ">>", $tally) or die "tally: $!";
    fcntl($file, F_SETLK, my $lock = pack("ssx4qqix4", F_WRLCK, 0, 0, 0, 0)) or die "fcntl: $!";
    for (my $line = 1; !-e $stop; $line++) {
      syswrite($file, "$line\n") or die "write: $!";
      $line % 4 or $file->sync or die "fsync: $!";
      syswrite($done, ".");
    }
    close $file or die "close: $!";
  ' "$mnt/lines" "$work/tally" "$work/stop"
}

has_written() {
  local tally
  tally=$(<"$work/tally")
  ((${#tally} >= $1))
}

writes_on() {
  local tally
  tally=$(<"$work/tally")
  wait_until 150 has_written $((${#tally} + 20)) || fail "the program has stopped writing"
}

has_standby() {
  [[ $(nfs4d status --json --state-dir "$state_dir") == *'"standbys":["'* ]]
}

scenario() {
  local etcd=http://127.0.0.1:2379 flags standby writer killed tally
  address=10.98.0.1
  etcd --data-dir "$work/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls http://127.0.0.1:2380 2>"$work/etcd.log" &
  wait_until 180 grep -qs 'ready to serve' "$work/etcd.log"
  # Emulation needs the longer timeout. A delegation would keep the lock from the server.
  flags=(--etcd "$etcd" --group guest --etcd-timeout 30 --no-delegations --allow "$address")
  start_server no_root_squash "${flags[@]}" --on-promote "ip address replace $address/32 dev lo"
  nfs4d serve "$exported" -o no_root_squash --listen "$address:$port" --lease "$lease" \
    --state-dir "$work/standby" "${flags[@]}" >>"$server_log" 2>&1 &
  standby=$!
  wait_until 60 has_standby

  mount_export
  : >"$work/tally"
  write_under_lock &
  writer=$!
  writes_on
  kill_server
  killed=$SECONDS
  wait_until 150 has_started_or_exited "$standby" 1
  writes_on
  report "writing resumed $((SECONDS - killed)) s after the kill, with --etcd-timeout 30"
  [[ $(nfs4d locks --state-dir "$work/standby") == *holds*write*/lines ]] || fail "the lock is lost"

  : >"$work/stop"
  wait "$writer"
  umount "$mnt"
  tally=$(<"$work/tally")
  seq ${#tally} | cmp - "$exported/lines"
  kill "$standby"
  wait "$standby"
}
