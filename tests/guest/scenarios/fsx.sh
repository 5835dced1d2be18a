# shellcheck shell=bash
# Random reads, writes, mappings, truncations, holes and copies leave what fsx expects.
versions=(4.2)
time_limit=$(sized 240 600)

scenario() {
  cat >"$work/fsx.toml" <<'TOML'
[weights]
close_open = 2
invalidate = 2
truncate = 2
fsync = 1
posix_fallocate = 3
punch_hole = 3
copy_file_range = 2
TOML
  start_server no_root_squash
  mount_export
  fsx -f "$work/fsx.toml" -N "$(sized 400 5000)" -S 1 -P "$work" "$mnt/file"
  expect_sent ALLOCATE DEALLOCATE
}
