/* Has OpenZFS's library change /etc/exports.d/zfs.exports, as `zfs share` and `zfs unshare` do.
 * Usage: openzfs-share MOUNT_POINT [SHARENFS]; without the property's value, it unshares. */

/* The interface of libzfs since 2.2, whose headers need those of its kernel module. */
enum protocol { NFS };
int sa_enable_share(const char *dataset, const char *mount_point, const char *options, enum protocol);
int sa_disable_share(const char *mount_point, enum protocol);

int main(int argc, char **argv) {
  if (argc == 3) return sa_enable_share("tank/data", argv[1], argv[2], NFS);
  return argc == 2 ? sa_disable_share(argv[1], NFS) : 2;
}
