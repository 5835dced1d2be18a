# shellcheck shell=bash
# pjdfstest passes on nfs4d all that it passes on knfsd in the same guest.
versions=(4.2)
only_server=nfs4d
time_limit=$(sized 240 1200)

# run_suite SERVER [PATTERN...]: lists each test with its outcome in the file SERVER.
run_suite() {
  local log=/out/pjdfstest-$1.log
  start_server no_root_squash
  mount_export
  # It exits with 1 if any test fails, as some do on every NFS mount.
  NO_COLOR=1 pjdfstest -c config.toml -p "$mnt" -s /dev/shm "${@:2}" >"$log" 2>&1 || true
  umount "$mnt"
  stop_server
  grep -E '^[a-z0-9_:]+ +(ok|FAILED|skipped)$' "$log" | tr -s ' ' | sort >"$1"
  grep -q "^Summary.* $(wc -l <"$1") total" "$log" || fail "the run on $1 did not finish"
  report "$1: $(grep '^Summary' "$log")"
}

scenario() {
  cat >config.toml <<'TOML'
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[settings]
naptime = 0.02
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
TOML
  local patterns=() doubtful test outcome lost=0
  if ((!NFS4D_TEST_FULL)); then
    patterns=(clear_isgid_bit uid_gid_eq utimensat::utime_now write_access_required open_file_not_freed
      ctime_success::regular link_count_max)
  fi
  run_suite nfs4d "${patterns[@]}"
  grep -q ' ok$' nfs4d || fail "no test passed"

  # Only a test that failed or skipped itself needs the reference.
  mapfile -t doubtful < <(awk '$2 != "ok" {print "pjdfstest::tests::" $1}' nfs4d)
  ((${#doubtful[@]})) || return 0
  on_knfsd run_suite knfsd --exact "${doubtful[@]}"
  expect_output "${#doubtful[@]} knfsd" wc -l knfsd
  while read -r test outcome; do
    [[ $outcome != FAILED ]] || report "$test fails on knfsd too"
    [[ $outcome == ok ]] || continue
    grep -A 1 "^$test " /out/pjdfstest-nfs4d.log
    lost=$((lost + 1))
  done <knfsd
  ((lost == 0)) || fail "$lost tests pass on knfsd alone"
}
