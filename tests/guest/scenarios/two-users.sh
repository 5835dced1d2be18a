# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# One user's floods on a shared mount fail nothing of another's, and a rate limit holds.
only_server=nfs4d
time_limit=$(sized 240 1200)

# Lists and writes as the second user, and reports the longest round.
work_beside() {
  local round began longest=0
  for ((round = 0; round < $(sized 3 20); round++)); do
    began=${EPOCHREALTIME/./}
    as_user 1002 sh -ec 'echo "$2" >"$1/note"; ls -l "$1" >/dev/null' - "$mnt/light" "$1 $round"
    longest=$((${EPOCHREALTIME/./} - began > longest ? ${EPOCHREALTIME/./} - began : longest))
    expect_output "$1 $round" sed -n p "$exported/light/note"
  done
  report "beside $1, the slowest write and ls -l took $((longest / 1000)) ms"
}

flood_with_writes() {
  until [[ -e $work/enough ]]; do
    as_user 1001 dd if=/dev/zero of="$mnt/heavy/big" bs=1M count="$1" conv=fsync,notrunc status=none
  done
}

flood_with_creates() {
  as_user 1001 perl -e '
    my ($dir, $enough) = @ARGV;
    # The children wait until all are there, or the first would leave no time for forking.
    pipe(my $start, my $forking) or die "pipe: $!";
    for my $child (1 .. 72) {
      next if fork // die "fork: $!";
      close $forking;
      <$start>;
      mkdir "$dir/$child" or die "mkdir: $!";
      for (my $n = 0; !-e $enough; $n++) { open(my $file, ">", "$dir/$child/$n") or die "open: $!"; close $file or die "close: $!" }
      exit;
    }
    close $forking;
    while (wait > 0) { $? and die "a child failed" }
  ' "$mnt/heavy" "$work/enough"
}

# beside WHAT SIGN FLOOD...: works while the flood runs, from when the file SIGN exists.
beside() {
  local flood
  rm -f "$work/enough" "$exported/heavy/big"
  "${@:3}" &
  flood=$!
  wait_until 180 test -s "$exported/heavy/$2" -o -d "$exported/heavy/$2"
  work_beside "$1"
  touch "$work/enough"
  [[ $1 != limited* ]] || nfs4d limit --user 1001 --remove
  wait "$flood" || fail "the flood of $1 failed"
}

scenario() {
  local began milliseconds mebibytes
  export NFS4D_STATE_DIR=$state_dir
  install -d -o 1001 "$exported/heavy"
  install -d -o 1002 "$exported/light"
  start_server root_squash
  mount_export

  beside writes big flood_with_writes "$(sized 32 256)"
  beside creates 1 flood_with_creates
  # More than the session has slots for.
  nfs4d limit --user 1001 --bytes 1M
  beside "limited writes" big flood_with_writes 100

  mebibytes=$(sized 20 100)
  nfs4d limit --user 1001 --bytes 10M
  began=${EPOCHREALTIME/./}
  as_user 1001 dd if=/dev/zero of="$mnt/heavy/limited" bs=10M count=$((mebibytes / 10)) oflag=direct status=none
  milliseconds=$(((${EPOCHREALTIME/./} - began) / 1000))
  report "under a limit of 10 MiB/s, $mebibytes MiB took $milliseconds ms"
  ((milliseconds >= mebibytes * 90)) || fail "the limit did not hold"
}
