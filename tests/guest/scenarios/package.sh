# shellcheck shell=bash
# shellcheck disable=SC2016 # the inner shells' and Perl's variables
# Under a real systemd the packaged unit waits for ZFS, starts without /etc/exports and follows
# /etc/exports.d. A client keeps its lock through an upgrade and a restart, and the audit log is
# searched and rotated, as in docs/tasks.md.
versions=(4.2)
only_server=nfs4d
is_slow=1
time_limit=900
source "${BASH_SOURCE[0]%/*}/../lib/tasks.sh"
unset -f systemctl

# Runs a command where systemd is process 1. Changes to /etc, /usr and /var stay there too.
inside() {
  nsenter --target "$manager" --pid --mount --wdns="$work" env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# unit NAME LINE...
unit() {
  printf '%s\n' '[Unit]' "${@:2}" >"units/$1"
}

boot() {
  local name
  mkdir -p units/nfs4d.service.d
  for name in sysinit basic default; do unit "$name.target"; done
  ln -s /lib/systemd/system/nfs4d.service units
  unit nfs4d.service.d/log.conf '[Service]' "StandardOutput=append:$server_log"
  unit zfs-mount.service '[Service]' Type=oneshot StandardOutput=null \
    "ExecStart=sh -c 'sleep 5 && ! test -e /var/lib/nfs4d/2049'"
  unit both.target 'Wants=nfs4d.service zfs-mount.service'
  mkdir -p layers/{etc,usr,var}/{upper,work}
  container=guest SYSTEMD_UNIT_PATH=$work/units SYSTEMD_GENERATOR_PATH=/nowhere \
    unshare --pid --uts --mount-proc --kill-child sh -ec '
      for name in etc usr var; do
        mount -t overlay -o "lowerdir=/$name,upperdir=layers/$name/upper,workdir=layers/$name/work" overlay "/$name"
      done
      mount -t tmpfs tmpfs /run
      rm -rf /etc/exports /etc/exports.d /var/lib/man-db/auto-update
      # A container image has this, to keep packages away from services.
      rm -f /usr/sbin/policy-rc.d
      exec /lib/systemd/systemd --log-target=kmsg' &
  wait_until 60 has_booted $!
}

has_booted() {
  manager=$(<"/proc/$1/task/$1/children")
  manager=${manager% }
  [[ $manager && -S /proc/$manager/root/run/systemd/private ]]
}

# As OpenZFS does it, with the line that it writes for sharenfs=rw=127.0.0.1,no_root_squash.
share() {
  inside sh -ec 'cd /etc/exports.d && echo "$0" >zfs.exports.a1b2c3 && mv zfs.exports.a1b2c3 zfs.exports' \
    "$exported 127.0.0.1(sec=sys,rw,no_subtree_check,mountpoint,no_root_squash)"
}

is_shared() {
  [[ $(inside nfs4d status) == *"$exported"* ]]
}

main_pid() {
  inside systemctl show --property MainPID --value nfs4d
}

is_blamed() {
  [[ $(follow 'Finding who removed a file' 2 inside) == *'"operation":"remove","uid":'"$alice,"* ]]
}

find_who_removed_a_file() {
  as_user "$alice" sh -c 'echo text >"$0" && rm "$0"' "$mnt/alice/thesis.tex"
  wait_until 60 is_blamed
  inside logrotate --force /etc/logrotate.d/nfs4d
  wait_until 60 inside test -e /var/log/nfs4d/audit.log
  inside test -s /var/log/nfs4d/audit.log.1
  is_blamed
}

scenario() {
  local writer pid
  cp "${page%/*}"/nfs4d_*.deb .
  exported=$work/srv/home
  mkdir -p "$exported"
  mount -t tmpfs tmpfs "$exported"
  install -d -o "$alice" "$exported/alice"
  boot
  inside dpkg --install ./nfs4d_*.deb
  inside sh -c 'echo NFS4D_LISTEN=127.0.0.1,[::1],127.0.0.2:2050 >>/etc/default/nfs4d'
  inside systemctl start both.target
  expect_output success inside systemctl show --property Result --value zfs-mount
  share
  wait_until 60 is_shared

  mount -t nfs -o "vers=$version,retry=0" "127.0.0.1:$exported" "$mnt"
  perl -MFcntl=:flock -e '
    open(my $file, ">>", $ARGV[0]) or die "open: $!";
    flock($file, LOCK_EX) or die "flock: $!";
    until (-e "stop") { syswrite($file, "line\n") && $file->sync or die "write: $!"; sleep 1 }
    close $file or die "close: $!";
  ' "$mnt/file" &
  writer=$!
  wait_until 60 test -s "$exported/file"

  pid=$(main_pid)
  # It is the same version, and the guest has no use for the host's lists of packages.
  inside sh -c 'echo "APT::Get::ReInstall true; Dir::Etc::SourceList /dev/null; Dir::Etc::SourceParts /dev/null;" >/etc/apt/apt.conf.d/guest'
  [[ $(follow Upgrading 1 inside) == *'Upgraded: /usr/bin/nfs4d'*'[::1]:2049, 127.0.0.2:2050'* ]]
  expect_output "$pid" main_pid
  inside systemctl reload nfs4d
  follow 'Finding who removed a file' 1 inside
  expect_output 3 inside systemctl show --property NFileDescriptorStore --value nfs4d
  touch "$mnt/after" stop
  wait "$writer"
  find_who_removed_a_file
  umount "$mnt"
  inside systemctl stop nfs4d
}
