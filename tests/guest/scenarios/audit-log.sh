# shellcheck shell=bash
# The audit log of an untar, a git clone and an rm -r by two users replays to the names that the
# export holds, and says who removed what. A mount of a missing path is logged, and no other lookup.
time_limit=$(sized 240 600)
only_server=nfs4d

make_sources() {
  local index count
  count=$(sized 5 300)
  mkdir -p "$fixtures"/audit/tree/{a/b,many}
  cd "$fixtures/audit" || return
  for index in 'with "quotes"' $'new\nline' 'back\slash' $'latin\xe9' 日本語; do
    echo text >"tree/a/$index"
  done
  for ((index = 0; index < count; index++)); do
    echo "$index" >"tree/many/$index"
  done
  ln tree/many/0 tree/a/b/hard-link
  ln -s ../many tree/a/link
  tar -cf tree.tar tree
  git -C tree init -q --template=
  git -C tree add many
  git -C tree -c user.name=Test -c user.email=test@example.com -c maintenance.auto=false commit -qm First
  chown -R 1001:1001 tree
}

# Prints the names that the log leaves, each ending in NUL. It fails at a line that does not follow
# from those before it. A JSON module would take seconds to load.
replay() {
  perl -e '
    my ($file, $export) = @ARGV;
    my %names = ($export => 1);
    sub restore {
      my $text = (shift // "") =~ s/\\(.)/$1/gr;
      $text =~ s/\\(?:\\|x(..))/defined $1 ? chr hex $1 : "\\"/ger;
    }
    open my $log, "<", $file or die "$file: $!\n";
    while (<$log>) {
      my $line = { /"(\w+)":"((?:[^"\\]|\\.)*)"/g };
      next if $line->{status} ne "OK";
      my ($operation, $path, $to) = ($line->{operation}, map { restore $line->{$_} } qw(path to));
      if ($operation =~ /^(create|link)$/) {
        $names{$path =~ s,/[^/]*\z,,r} && !$names{$path}++ or die "cannot add: $_";
        next;
      }
      $names{$path} or die "no such name: $_";
      delete $names{$path} if $operation eq "remove";
      %names = map { s,^\Q$path\E(?=/|\z),$to,r => 1 } keys %names if $operation eq "rename";
    }
    print "$_\0" for keys %names;
  ' "$work/audit.log" "$exported"
}

# Once the log has this last line, it has all the others.
expect_same_names() {
  mkdir "$mnt/$1"
  wait_until 30 grep -qF "\"$exported/$1\"" "$work/audit.log"
  replay >"$work/replayed"
  diff -a <(find "$exported" -print0 | sort -z) <(sort -z "$work/replayed")
}

# expect_line TEXT...: one line of the log holds all of these.
expect_line() {
  local line text
  while read -r line; do
    for text; do
      [[ $line == *"$text"* ]] || continue 2
    done
    return
  done <"$work/audit.log"
  fail "the audit log has no line with $*"
}

scenario() {
  [[ -d $fixtures/audit ]] || (make_sources)
  chmod 777 "$exported"
  start_server rw --audit-log "$work/audit.log"
  expect_error 'No such file' mount -t nfs -o "vers=$version,port=$port,retry=0" "$address:/typo" "$mnt"
  wait_until 30 grep -q "refused a mount by .*$exported/typo" "$server_log"
  mount_export

  (umask 0 && as_user 1000 tar -C "$mnt" -xf "$fixtures/audit/tree.tar" && as_user 1000 chmod -R a+w "$mnt/tree")
  HOME=/nonexistent as_user 1001 git clone -q --template= --no-hardlinks "$fixtures/audit/tree" "$mnt/clone"
  as_user 1000 mv "$mnt/tree" "$mnt/moved"
  expect_same_names unpacked

  # With a delegation, the client would open the file for the second user by itself.
  as_user 1000 sh -c ": <>$mnt/moved/many/1"
  as_user 1001 sh -c ": <>$mnt/moved/many/1"
  expect_error 'Permission denied' as_user 1000 rm -f "$mnt/clone/many/1"
  as_user 1001 sh -c "exec <$mnt/moved/many/2; rm $mnt/moved/many/2"
  wait_until 30 grep -q '"operation":"remove","path":"[^"]*/\.nfs' "$work/audit.log"
  as_user 1001 rm -rf "$mnt/moved/many" "$mnt/clone/.git"
  expect_same_names removed

  expect_line '"operation":"open"' "\"$exported/moved/many/1\"" '"uid":1001,'
  expect_line '"operation":"remove"' "\"$exported/moved/many/1\"" '"uid":1001,' '"status":"OK"'
  expect_line '"operation":"remove"' "\"$exported/clone/many/1\"" '"uid":1000,' '"status":"ACCESS"'
  expect_line '"silly":true' "\"$exported/moved/many/2\"" '"uid":1001,'
  expect_line "\"$exported/removed\"" '"uid":0,"squashed_to":65534,'
  umount "$mnt"
  expect_output 1 grep -c 'refused a mount' "$server_log"
}
