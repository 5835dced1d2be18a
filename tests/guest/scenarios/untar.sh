# shellcheck shell=bash
# An archive unpacked onto the mount equals its source, through a new mount and on the exported disk.
time_limit=$(sized 240 600)

make_tree() {
  local name index count longest
  count=$(sized 20 500)
  mkdir -p "$1"/{a/b/c/d,empty,many,private}
  cd "$1" || return
  printf -v longest '%0255d' 0
  for name in 'with space' -dash $'new\nline' $'tab\t' 'back\slash' '*?[' ... naïve 日本語 "$longest"; do
    echo "$name" >"./$name"
  done
  for ((index = 0; index < count; index++)); do
    printf '%0*d' $((index * 37)) "$index" >"many/$index"
  done
  head -c 1100001 /dev/urandom >a/b/c/d/random
  touch zero-length read-only setuid private/secret
  ln a/b/c/d/random hard-link
  ln -s a/b/c relative-link
  ln -s /no/such/file dangling-link
  mkfifo a/fifo
  chown -hR 1234:5678 private dangling-link setuid
  chmod 700 private
  chmod 444 read-only
  chmod 4755 setuid
  chmod 1777 empty
  touch -h -d @1000000000.123456789 a/b relative-link hard-link
  touch -d @4000000000 zero-length
}

# Prints what diff does not compare. A directory's size depends on its history, so it is left out.
attributes() {
  find "$1" -type d -printf '%P %y %m %U:%G %T@\n' -o -printf '%P %y %m %U:%G %T@ %n %s %l\n' | sort
}

scenario() {
  local copy
  if [[ ! -f $fixtures/tree.tar ]]; then
    (make_tree "$fixtures/tree")
    attributes "$fixtures/tree" >"$fixtures/tree.attributes"
    tar -C "$fixtures" --format=posix --numeric-owner -cf "$fixtures/tree.tar" tree
  fi
  start_server no_root_squash
  mount_export
  tar -C "$mnt" --numeric-owner --warning=no-timestamp -xpf "$fixtures/tree.tar"

  remount
  for copy in "$mnt/tree" "$exported/tree"; do
    diff -r --no-dereference --exclude=fifo "$fixtures/tree" "$copy"
    attributes "$copy" | diff "$fixtures/tree.attributes" -
    [[ $copy/hard-link -ef $copy/a/b/c/d/random ]] || fail "$copy: the hard link is another file"
  done
  rm -r "$mnt/tree"
  expect_output '' ls -A "$exported"
}
