# shellcheck shell=bash
# An ordinary user clones a repository onto the mount, and git finds it intact after a remount.
time_limit=$(sized 240 600)

user_git() {
  HOME=/nonexistent as_user 1000 git "$@"
}

# Prints a history of three commits for git fast-import. Each rewrites all of FILES files.
history_of() {
  local commit file
  for commit in 1 2 3; do
    printf 'commit refs/heads/main\ncommitter Test <test@example.com> %d +0000\n' $((1700000000 + commit))
    printf 'data <<END\nCommit %d\nEND\n' "$commit"
    for ((file = 0; file < $1; file++)); do
      printf 'M %s inline dir%d/file%d\n' $((file % 4 ? 644 : 755)) $((file % 5)) "$file"
      printf 'data <<END\n%0*d\nEND\n' $((file * 97 + 1)) "$commit"
    done
  done
}

scenario() {
  local origin=$fixtures/repository
  if [[ ! -d $origin ]]; then
    install -d -o 1000 -g 1000 "$origin"
    user_git init -q --bare --template= -b main "$origin"
    # Below the unpack limit git stores loose objects, so the short form packs by force.
    history_of "$(sized 20 200)" | user_git -C "$origin" -c fastimport.unpackLimit=1 fast-import --quiet
  fi
  chown 1000:1000 "$exported"
  start_server
  mount_export

  user_git clone -q --no-hardlinks "$origin" "$mnt/clone"
  # A commit adds loose objects, which git links or renames into place.
  echo change >"$work/new"
  as_user 1000 cp "$work/new" "$mnt/clone"
  user_git -C "$mnt/clone" add new
  user_git -C "$mnt/clone" -c user.name=Test -c user.email=test@example.com -c maintenance.auto=false commit -qm New

  remount
  user_git -C "$mnt/clone" fsck --full --strict
  expect_output '' user_git -C "$mnt/clone" status --porcelain
  expect_output "$(user_git -C "$origin" rev-parse main)" user_git -C "$mnt/clone" rev-parse HEAD~
}
