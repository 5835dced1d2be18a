# shellcheck shell=bash
# The guest's main program: runs each scenario in each of its versions, cleans up and reports.
set -uo pipefail
export LC_ALL=C
lib=$(dirname "$0")
scenarios=$lib/../scenarios
source "$lib/scenario.sh"
source "$lib/server.sh"
source "$lib/mount.sh"

passed=0
failed=()

# Reads a scenario's settings, over their defaults.
load() {
  read -ra versions < <(sized 4.2 '4.0 4.1 4.2')
  only_server=$NFS_SERVER
  time_limit=240
  is_slow=0
  source "$scenarios/$1.sh"
}

show() {
  echo "---- $1"
  tail -n 60 "$2"
}

run_one() {
  local name=$1 version=$2 started=$SECONDS group status problems=() log
  enter_workspace "/scratch/$name-$version"
  mkdir "$work" "$exported" "$mnt" "$state_dir"
  : >"$server_log"

  # timeout leads a process group, so whatever the scenario leaves running can be ended with it.
  timeout -k 5 "$time_limit" bash "$lib/run-scenario.sh" "$scenarios/$name.sh" "$version" "$work" \
    >"$work/output.log" 2>&1 &
  group=$!
  wait "$group"
  status=$?
  kill -KILL -- "-$group" 2>/dev/null

  case $status in
    0) ;;
    124 | 137) problems+=("killed, with a limit of $time_limit s") ;;
    *) problems+=("exit status $status") ;;
  esac
  unmount_all 2>>"$work/output.log" || problems+=("a mount had to be detached by force")
  if server_is_started; then
    stop_server 2>>"$work/output.log" || problems+=("the server died, or would not stop")
  fi
  grep -qE 'panicked|\bERROR\b' "$server_log" && problems+=("the server logged a panic or an error")
  dmesg --read-clear >"$work/dmesg.log"

  if ((${#problems[@]})); then
    failed+=("$name@$version")
    echo "FAIL $name@$version ($((SECONDS - started)) s)"
    printf '     %s\n' "${problems[@]}"
    show output "$work/output.log"
    show "server log" "$server_log"
    show dmesg "$work/dmesg.log"
    echo ----
  else
    passed=$((passed + 1))
    echo "ok   $name@$version ($((SECONDS - started)) s)"
  fi
  [[ -e $work/report ]] && echo "$(<"$work/report")"
  for log in output server dmesg; do
    echo "$(<"$work/$log.log")" >"/out/$name-$version.$log.log"
  done
  rm -rf --one-file-system "$work"
}

selected=("$@")
if ((!$#)); then
  for file in "$scenarios"/*.sh; do
    name=$(basename "$file" .sh)
    # A file that does not load is kept, so that it fails below.
    if load "$name" && [[ $only_server != "$NFS_SERVER" ]]; then
      echo "     $name is about $only_server alone"
    elif ((is_slow && !NFS4D_TEST_FULL)); then
      echo "     $name runs only with --full, or by name"
    else
      selected+=("$name")
    fi
  done
fi

echo "     $NFS_SERVER on Linux $(uname -r)"
mkdir -p "$fixtures"
dmesg --clear
for choice in "${selected[@]}"; do
  if ! load "${choice%@*}" || [[ $only_server != "$NFS_SERVER" ]]; then
    echo "FAIL $choice cannot run against $NFS_SERVER"
    failed+=("$choice")
    continue
  fi
  [[ $choice == *@* ]] && versions=("${choice#*@}")
  for version in "${versions[@]}"; do
    run_one "${choice%@*}" "$version"
  done
done

((${#failed[@]})) && echo "failed: ${failed[*]}"
echo "$passed passed, ${#failed[@]} failed"
((passed > 0 && ${#failed[@]} == 0))
