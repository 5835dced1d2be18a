# shellcheck shell=bash
# Two clients share directories. From Linux 6.19 they get delegations of them, and must still see
# each other's changes, their own, and those of local programs.
read -ra versions < <(sized 4.2 '4.1 4.2')
only_server=nfs4d

asks_for_directories() {
  [[ -e /sys/module/nfsv4/parameters/directory_delegations ]]
}

# is_delegated NAME: the server backs the delegation with a fanotify mark.
is_delegated() {
  grep -qs "^fanotify ino:$(printf %x "$(stat -c %i "$exported/$1")") " /proc/"$(<"$work/server.pid")"/fdinfo/*
}

# The client asks in the first GETATTR after an ACCESS.
gets_a_delegation() {
  ls "$holder/$1" >/dev/null
  [[ ! -e $holder/$1/new ]]
  ! asks_for_directories || is_delegated "$1"
}

lists() {
  [[ $(cd "$2" && echo *) == "$1" ]]
}

has_mode() {
  [[ $(stat -c %a "$2") == "$1" ]]
}

is_gone() {
  ! ls "$1" &>/dev/null
}

# sees_change BY WHERE SECONDS ACTION: the holder sees the action's result within that time.
sees_change() {
  local name=$1-$4 at=$2/$1-$4 seen=$holder/$1-$4 check
  echo "$name"
  mkdir "$exported/$name"
  : >"$exported/$name/old"
  wait_until 10 gets_a_delegation "$name" || fail "$name: no delegation"
  case $4 in
    create) : >"$at/new" && check=(test -e "$seen/new") ;;
    mkdir) mkdir "$at/new" && check=(lists 'new old' "$seen") ;;
    remove) rm "$at/old" && check=(test ! -e "$seen/old") ;;
    rename) mv "$at/old" "$at/new" && check=(lists new "$seen") ;;
    chmod) chmod 700 "$at" && check=(has_mode 700 "$seen") ;;
    move) mv "$at" "$at.moved" && check=(is_gone "$seen") ;;
  esac
  wait_until "$3" "${check[@]}" || fail "$name: the holder does not see the change"
}

keeps_it_through_its_own_changes() {
  local before
  mkdir "$exported/own"
  touch -d 2001-01-01 "$exported/own"
  wait_until 10 gets_a_delegation own || fail "own: no delegation"
  before=$(stat -c %Y "$holder/own")
  : >"$holder/own/a"
  mkdir "$holder/own/b" "$holder/own/c"
  mv "$holder/own/a" "$holder/own/d"
  rmdir "$holder/own/c"
  lists 'b d' "$holder/own"
  lists 'b d' "$other/own"
  (($(stat -c %Y "$holder/own") > before)) || fail "own: mtime has not moved"
  expect_output "$(stat -c %h "$exported/own")" stat -c %h "$holder/own"
  ! asks_for_directories || is_delegated own || fail "own: recalled"
}

# A client that caches attributes asks only when they have expired, perhaps after a change.
sees_a_change_from_before_it_asked() {
  mkdir "$exported/early"
  mount_client 3 actimeo=2
  [[ ! -e $work/client3/early/new ]]
  : >"$exported/early/new"
  wait_until 15 test -e "$work/client3/early/new" || fail "early: the holder does not see the change"
}

scenario() {
  local action
  holder=$work/client1
  other=$work/client2
  serve_separate_clients no_root_squash
  # Only a delegation lets these clients trust their caches.
  mount_client 1 actimeo=0
  mount_client 2 actimeo=0
  for action in create mkdir remove rename chmod move; do
    sees_change other "$other" 0 "$action"
    # Nothing holds up a local change, so the holder learns of it a moment later.
    sees_change local "$exported" 10 "$action"
  done
  keeps_it_through_its_own_changes
  sees_a_change_from_before_it_asked
}
