# shellcheck shell=bash
# shellcheck disable=SC2016 # Perl's variables
# Times that a program sets are kept, though the client holds a delegation of the file.
# Reading changes no ctime.

past=1000000000
future=4000000000

# set_through_descriptor FILE TIME [TEXT]: futimens on a file that is open O_RDWR.
set_through_descriptor() {
  perl -MFcntl -e '
    my ($name, $time, $text) = @ARGV;
    sysopen(my $file, $name, O_RDWR | O_CREAT) or die "open: $!";
    !$text or syswrite($file, $text) or die "write: $!";
    utime($time, $time, $file) or die "futimens: $!";
    close $file or die "close: $!";
  ' "$@"
}

check_times() {
  local name expected=''
  local old=(copied touched touched-after-read touched-after-write untarred futimens futimens-written)
  for name in "${old[@]}"; do expected+="$name $past"$'\n'; done
  expect_output "${expected}futimens-future $future" \
    env --chdir="$1" stat -c '%n %Y' "${old[@]}" futimens-future
  expect_output "atime-after-read $past" env --chdir="$1" stat -c '%n %X' atime-after-read
}

scenario() {
  local name ctimes
  mkdir source
  echo text >source/untarred
  touch -d "@$past" source/untarred
  tar -C source -cf archive untarred
  for name in touched touched-after-read atime-after-read futimens read read-rdwr; do
    echo text >"$exported/$name"
  done
  ctimes=$(stat -c '%y %z' "$exported/read" "$exported/read-rdwr")
  start_server no_root_squash
  mount_export

  cp -p source/untarred "$mnt/copied"
  tar -C "$mnt" -xf archive
  read -r _ <"$mnt/touched-after-read"
  read -r _ <"$mnt/atime-after-read"
  echo text 1<>"$mnt/touched-after-write"
  touch -d "@$past" "$mnt"/touched{,-after-read,-after-write}
  touch -a -d "@$past" "$mnt/atime-after-read"
  set_through_descriptor "$mnt/futimens" "$past"
  set_through_descriptor "$mnt/futimens-written" "$past" text
  set_through_descriptor "$mnt/futimens-future" "$future" text
  read -r _ <"$mnt/read"
  read -r _ <>"$mnt/read-rdwr"

  check_times "$mnt"
  remount
  check_times "$mnt"
  check_times "$exported"
  expect_output "$ctimes" stat -c '%y %z' "$exported/read" "$exported/read-rdwr"
}
