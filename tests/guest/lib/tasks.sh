# shellcheck shell=bash
# Runs the commands of docs/tasks.md, with the directories that they name moved into $work.

page=${BASH_SOURCE[0]%/*}/../tasks.md
alice=1500

# commands_of HEADING N: prints the Nth block under that heading. Of a console, only the commands.
commands_of() {
  perl -0777 -e '
    my ($page, $heading, $number, $work) = @ARGV;
    open(my $file, "<", $page) or die "$page: $!\n";
    <$file> =~ /^## \Q$heading\E\n(.*?)(?=^## |\z)/ms or die "no heading $heading\n";
    my ($kind, $text) = ($1 =~ /^```(\w+)\n(.*?)^```$/msg)[2 * $number - 2, 2 * $number - 1];
    $text = join "", $text =~ /^\$ (.*\n)/mg if $kind eq "console";
    $text or die "no block $number under $heading\n";
    $text =~ s{(?<![\w/.])(?=/(srv|home|backup|etc/exports)\b)}{$work}g;
    $text =~ s{10\.0\.0\.0/24}{10.99.0.0/16}g;
    print $text;
  ' "$page" "$1" "$2" "$work"
}

# follow HEADING N [WRAPPER...]: runs that block as if it were pasted, so it goes on after a failure.
follow() {
  local commands
  commands=$(commands_of "$1" "$2")
  "${@:3}" bash -c "$commands"
}

# Runs a command on the machine `client1`.
on_client() {
  nsenter --net=/run/netns/client1 "$@"
}

# serve_as_on_the_page [FLAG...]: a machine called `server` serves its /etc/exports, which may be empty.
serve_as_on_the_page() {
  export NFS4D_STATE_DIR=$state_dir
  use_reachable_address
  add_client 1
  grep -qxF "$address server" /etc/hosts || echo "$address server" >>/etc/hosts
  if ! grep -q ^alice: /etc/passwd; then
    echo "alice:x:$alice:$alice::/home/alice:/bin/sh" >>/etc/passwd
    echo "alice:x:$alice:" >>/etc/group
  fi
  mkdir -p "$work"/{etc,srv/home}
  exports_file=$work/etc/exports
  : >>"$exports_file"
  start_server rw "$@"
}

# mount_on_client NAME: the client mounts the server's /srv/NAME at $mnt/NAME.
mount_on_client() {
  mkdir "$mnt/$1"
  on_client mount -t nfs -o "vers=$version,retry=0" "server:$work/srv/$1" "$mnt/$1"
}

# The guest has no service manager, so this starts the daemons of the units that the page names.
systemctl() {
  local unit
  for unit; do
    case $unit in
      enable | restart | --now) ;;
      autofs) automount --foreground --dont-check-daemon --verbose & ;;
      rpcbind)
        install -d -o _rpc /run/rpcbind
        rpcbind -f &
        until rpcinfo -p >/dev/null 2>&1; do sleep 0.1; done
        ;;
      quotarpc) rpc.rquotad --foreground & ;;
      *) return 1 ;;
    esac
  done
}
export -f systemctl
