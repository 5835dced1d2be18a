# shellcheck shell=bash
# `nfs4d check` and Debian's exportfs agree on each path, client and option of an exports file.
versions=(4.2)
only_server=nfs4d

write_exports() {
  local d=$exported
  mkdir -p /etc/exports.d "$d"/{plain,'my data','your data',tidy,defaults,alone,clients} \
    "$d"/{zero,root,seven,uuid,cross,mounted,squash,last,accepted,flavor,extra,unended}
  mount -t tmpfs tmpfs "$d/mounted"
  printf '10.1.0.1 alpha\n10.1.0.2 beta\n' >>/etc/hosts
  cat >/etc/exports <<END
# A comment, then a blank line.

$d/plain alpha
"$d/my data" *(rw)
$d/your\\040data *(rw)
$d/tidy	alpha(rw) \\
	beta(async,insecure) # a comment after an entry
$d/defaults -rw,async alpha beta(ro)
$d/alone
$d/clients 10.0.0.0/24(rw) 10.0.1.0/255.255.255.0(async) fd00::/64(insecure) 10.2.0.1(rw,async)
$d/clients alpha(no_root_squash) *.example.com(all_squash) @netgroup(anonuid=5) *(anongid=6)
$d/zero alpha(fsid=0)
$d/root beta(fsid=root)
$d/seven *(fsid=7)
$d/uuid *(fsid=01234567-89ab-cdef-0123-456789abcdef)
$d/cross *(crossmnt)
$d/mounted *(mp,fsid=8)
$d/squash alpha(all_squash,anonuid=-2,anongid=100) beta(no_root_squash,all_squash,no_all_squash)
$d/last alpha(rw,ro) beta(ro,rw,async,sync)
$d/accepted *(no_subtree_check,no_wdelay,no_auth_nlm,nohide,acl)
$d/flavor *(sec=sys,rw)
END
  printf '%s' "$d/unended *(rw)" >>/etc/exports
  echo "$d/extra alpha(rw)" >/etc/exports.d/extra.exports
  echo "$d/extra beta(rw)" >/etc/exports.d/extra.disabled
}

# Gives both programs' listings one spelling. Of exportfs's options it drops only those named here.
normalize() {
  perl -0777 -ne '
    my %idle = map { $_ => 1 }
      qw(wdelay no_wdelay hide nohide no_subtree_check insecure_locks no_all_squash
         anonuid=65534 anongid=65534);
    my @lines;
    while (/\G(\S.*?)\s+(\S+)\((\S*)\)\n/gc) {
      my ($path, $client, $list) = ($1, $2, $3);
      $path =~ s/\\([0-7]{3})/chr oct $1/ge;
      $client =~ s/<world>/*/;
      $client =~ s{/([0-9]+\.[0-9.]+)$}{"/" . unpack "%32b*", pack "C4", split /\./, $1}e;
      $list =~ s/=(-[0-9]+)\b/"=" . (2**32 + $1)/ge;
      $list =~ s/-//g;
      $list =~ s/\bmountpoint\b/mp/;
      $list =~ s/\b(no_)?root_squash\b// if $list =~ /\ball_squash\b/;
      push @lines, "$path $client " . join(",", sort grep { $_ && !$idle{$_} } split /,/, $list);
    }
    die "cannot read: ", substr $_, pos // 0 if (pos // 0) != length;
    print "$_\n" for sort @lines;
  '
}

# A later scenario may start knfsd.
clean_up() {
  exportfs -ua
  : >/etc/exports
  rm /etc/exports.d/extra.*
  if ((is_ours)); then umount /proc/fs/nfsd; fi
}

scenario() {
  is_ours=0
  trap clean_up EXIT
  write_exports
  # exportfs leaves `secure` out unless it can ask the kernel's server which options it knows.
  if [[ ! -e /proc/fs/nfsd/threads ]]; then
    modprobe nfsd
    mount -t nfsd nfsd /proc/fs/nfsd
    is_ours=1
  fi
  exportfs -r 2>&1 | { grep -vE 'subtree_check|NOTE|^$' || true; }
  exportfs -v | normalize >reference
  expect_output '30 reference' wc -l reference
  nfs4d check --exports /etc/exports | normalize | diff reference -

  # What a Windows editor makes of the file means the same, though exportfs cannot read it.
  sed -i '1s/^/\xef\xbb\xbf/; $!s/$/\r/' /etc/exports
  nfs4d check --exports /etc/exports | normalize | diff reference -
}
