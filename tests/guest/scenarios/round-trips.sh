# shellcheck shell=bash
# In everyday work a program waits for no more calls than it does with knfsd, give or take 2%.
only_server=nfs4d
time_limit=$(sized 900 1800)

user_git() {
  HOME=/nonexistent as_user 1000 git -c maintenance.auto=false -c gc.auto=0 "$@"
}

make_archive() {
  local file tree=$fixtures/project
  mkdir -p "$tree"/dir{0..4}
  for ((file = 0; file < $(sized 20 100); file++)); do
    printf '%0*d\n' $((file * 97 + 1)) 0 >"$tree/dir$((file % 5))/file$file"
  done
  chown -R 1000:1000 "$tree"
  user_git -C "$tree" init -q --template= -b main
  user_git -C "$tree" add .
  user_git -C "$tree" -c user.name=Test -c user.email=test@example.com commit -qm First
  user_git -C "$tree" repack -adq
  tar -C "$fixtures" -cf "$fixtures/project.tar" project
}

# Prints "OPERATION COUNT" for the mount. Lease renewals follow the clock, so they are left out.
calls() {
  awk -v point="$mnt" '
    $1 == "device" { is_ours = $5 == point }
    is_ours && $1 ~ /^[A-Z_]+:$/ && $1 !~ /^(SEQUENCE|RENEW):$/ { print substr($1, 1, length($1) - 1), $2 }
  ' /proc/self/mountstats
}

# Closes and delegation returns go out after the program has moved on.
has_settled() {
  local before
  before=$(calls)
  sleep 0.2
  [[ $(calls) == "$before" ]]
}

# measure RESULTS WORKLOAD COMMAND...: appends "WORKLOAD MILLISECONDS TOTAL OPERATION=COUNT...".
# Only a removal waits for a DELEGRETURN. The total leaves out the others, which follow the clock.
measure() {
  local started took
  calls >before
  started=${EPOCHREALTIME/./}
  "${@:3}" >/dev/null
  took=$(((${EPOCHREALTIME/./} - started) / 1000))
  wait_until 30 has_settled
  calls | paste - before | awk -v label="$2 $took" -v workload="$2" '
    $2 > $4 { detail = detail " " $1 "=" $2 - $4 }
    $1 != "DELEGRETURN" || workload == "rm-r" { total += $2 - $4 }
    END { print label, total + 0 detail }
  ' >>"$1"
}

# run_workloads SERVER: writes the results to the file SERVER.
run_workloads() {
  rm -rf "$1" "${exported:?}/$1"
  install -d -m 1777 "$exported/$1"
  start_server no_root_squash
  # Attributes that expire would make the counts depend on the emulator's speed.
  mount_export actimeo=3600
  measure "$1" opentest opentest -n "$(sized 4 16)" -l "$(sized 5 10)" "$mnt/$1"
  # Or the client would return those files' delegations by the clock, perhaps during the removal.
  umount "$mnt"
  mount_export actimeo=3600
  measure "$1" untar as_user 1000 tar -C "$mnt/$1" -xf "$fixtures/project.tar"
  measure "$1" git-status user_git -C "$mnt/$1/project" status --porcelain
  measure "$1" rm-r as_user 1000 rm -rf "$mnt/$1/project"
  umount "$mnt"
  stop_server
}

# returns_in RESULTS: prints how many delegations the removal has returned.
returns_in() {
  awk -F ' DELEGRETURN=' '/^rm-r / { print $2 + 0 }' "$1"
}

# Takes out of `excess` the workloads that took no more calls on nfs4d.
compare() {
  local workload took total reference detail own_returns
  run_workloads nfs4d
  on_knfsd run_workloads knfsd
  own_returns=$(returns_in nfs4d)
  while read -r workload took total detail; do
    report "$workload on nfs4d: $total calls in $took ms: $detail"
    read -r _ took reference detail < <(grep "^$workload " knfsd)
    report "$workload on knfsd: $reference calls in $took ms: $detail"
    ((total > 0)) || fail "$workload: no call was counted"
    # An older knfsd gets a CLOSE for each new file, in place of the DELEGRETURN at its removal.
    if [[ $workload == rm-r ]] && grep -q '^untar .* CLOSE=' knfsd; then
      total=$((total - own_returns)) reference=$((reference - $(returns_in knfsd)))
    fi
    ((total * 100 > reference * 102)) || unset "excess[$workload]"
  done <nfs4d
}

scenario() {
  local -A excess=([opentest]=1 [untar]=1 [git-status]=1 [rm-r]=1)
  [[ -f $fixtures/project.tar ]] || make_archive
  # A call that comes late counts for the next workload, and on a slow machine idle delegations are
  # returned in the middle of one. A real excess shows every time.
  for _ in 1 2 3; do
    compare
    ((${#excess[@]})) || return 0
  done
  fail "more round trips than with knfsd: ${!excess[*]}"
}
