# shellcheck shell=bash
# The client sees a local program overwrite a file at the same length, and then remove it.

scenario() {
  echo before >"$exported/file"
  touch -d @1000000000 "$exported/file"
  start_server
  mount_export actimeo=0,lookupcache=none
  expect_output before cat "$mnt/file"

  # With the size and mtime as they were, only the change attribute makes the client read again.
  echo after! 1<>"$exported/file"
  touch -d @1000000000 "$exported/file"
  expect_output after! cat "$mnt/file"

  rm "$exported/file"
  expect_error 'No such file or directory' stat "$mnt/file"
}
