# shellcheck shell=bash
# shellcheck disable=SC2016 # the inner shell's variables
# A real systemd, as process 1 of namespaces that end with the scenario. Its only units are those
# in $work/units: the package's, empty targets, and what the scenario adds.

staged=${BASH_SOURCE[0]%/*}/..
# Scenarios inherit the stand-in of tasks.sh from the runner.
unset -f systemctl

# Runs a command where systemd is process 1.
inside() {
  nsenter --target "$manager" --pid --mount --uts --net --wdns="$work" env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# unit NAME LINE...
unit() {
  mkdir -p "$work/units/nfs4d.service.d"
  printf '%s\n' '[Unit]' "${@:2}" >"$work/units/$1"
}

# property NAME: of nfs4d.service.
property() {
  inside systemctl show --property "$1" --value nfs4d
}

# boot DIRECTORIES [UNSHARE_OPTION...]: changes to those directories of / stay inside.
boot() {
  local name
  for name in sysinit basic default; do unit "$name.target"; done
  ln -s /lib/systemd/system/nfs4d.{service,socket} units
  container=guest SYSTEMD_UNIT_PATH=$work/units SYSTEMD_GENERATOR_PATH=/nowhere \
    unshare --pid --uts --mount-proc --kill-child "${@:2}" sh -ec '
      mkdir modules
      mount --bind /lib/modules modules
      for name in $0; do
        mkdir -p "layers/$name/upper" "layers/$name/work"
        mount -t overlay -o "lowerdir=/$name,upperdir=layers/$name/upper,workdir=layers/$name/work" overlay "/$name"
      done
      mount --move modules /lib/modules
      # mountpoint(1) would still find what earlier scenarios mounted there, if it were only covered.
      umount --lazy /run
      mount -t tmpfs tmpfs /run
      rm -f /var/lib/man-db/auto-update
      # A container image has this, to keep packages away from services.
      rm -f /usr/sbin/policy-rc.d
      exec /lib/systemd/systemd --log-target=kmsg' "$1" &
  wait_until 60 has_booted $!
}

has_booted() {
  manager=$(<"/proc/$1/task/$1/children")
  manager=${manager% }
  [[ $manager && -S /proc/$manager/root/run/systemd/private ]]
}

install_package() {
  cp "$staged"/nfs4d_*.deb .
  # dpkg would take half a minute to read which files the host's packages have.
  inside sh -ec '
    mkdir -p "$0/info" "$0/updates"
    cd /var/lib/dpkg/info
    printf "%s\n" *.list | (cd "$0/info" && xargs touch)
    cp format base-files.list "$0/info"
    cp ../status "$0"
    mount --bind "$0" /var/lib/dpkg' "$work/dpkg"
  inside dpkg --install ./nfs4d_*.deb
}
