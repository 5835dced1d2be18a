# shellcheck shell=bash
# Blocks written at random by concurrent jobs have their checksums through a new mount.
versions=(4.2)
time_limit=$(sized 240 600)

run_fio() {
  fio --name=verify --directory="$mnt" --aux-path="$work" --thread --numjobs=2 \
    --size="$(sized 2M 32M)" --rw=randwrite --bsrange=4k-64k --ioengine=libaio --iodepth=8 \
    --direct=1 --verify=crc32c --verify_fatal=1 --minimal "$@"
}

scenario() {
  start_server no_root_squash
  mount_export
  run_fio --do_verify=0
  remount
  run_fio --verify_only
  (($(sent READ) + $(sent READ_PLUS) > 0)) || fail "nothing was read back"
}
