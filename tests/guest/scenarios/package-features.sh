# shellcheck shell=bash
# The scenarios of the server's features pass against the packaged unit, with its capabilities and its
# filters. Only the unit's arguments, exports settings, log and restart settings are changed.
versions=(4.2)
only_server=nfs4d
is_slow=1
time_limit=2400
source "${BASH_SOURCE[0]%/*}/../lib/systemd.sh"

features=(
  acls administration audit-log automounts cancelled-copy delegations directory-delegations exports fifo ipv6
  kerberos@4.0 kerberos late-disk local-locks manage-gids ownership quotas referrals release renamed-parent
  root-squash server-side-copy sparse-files tls xattrs
)

scenario() {
  local name runs=() status=0
  for name in "${features[@]}"; do
    if [[ $name == *@* ]]; then runs+=("$name"); else runs+=("$name@$version"); fi
  done
  # shellcheck disable=SC2016 # systemd's variable
  unit nfs4d.service.d/scenarios.conf StartLimitIntervalSec=0 '[Service]' Restart=no \
    EnvironmentFile=/run/nfs4d.arguments 'UnsetEnvironment=NFS4D_EXPORTS NFS4D_WATCH_EXPORTS' \
    ExecStart= 'ExecStart=/usr/bin/nfs4d serve $ARGUMENTS' StandardOutput=append:/run/nfs4d.log
  # The kernel runs its name mapper outside, so /etc is shared.
  boot 'usr var' --net
  install_package
  mkdir -p /out/package-features
  inside mount --bind /out/package-features /out
  inside ip address add 192.0.2.1/32 dev lo
  inside env "PATH=/usr/bin:$PATH" NFS_LAUNCHER=unit NFS4D_TEST_FULL=0 \
    bash "$staged/lib/run-scenarios.sh" "${runs[@]}" | tee results || status=$?
  report "under the unit: $(tail -n 2 results | grep -v ^ok)"
  return "$status"
}
