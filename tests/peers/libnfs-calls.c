/* Makes many calls through one libnfs context, which its command-line tools never do.
 * Usage: libnfs-calls URL, of a directory that the URL's user may write. */
#include "libnfs-expect.h"

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  struct nfs_context *nfs = mount_url(argv[1], NULL);
  struct nfsfh *file;
  struct timeval times[2] = {{1000, 0}, {1000, 0}};
  char text[8] = "";

  EXPECT(0, nfs_mkdir(nfs, "/dir"));
  EXPECT(0, nfs_create(nfs, "/file", O_RDWR | O_EXCL, 0644, &file));
  EXPECT(4, nfs_pwrite(nfs, file, 0, 4, "text"));
  EXPECT(0, nfs_close(nfs, file));

  /* libnfs gives the next request the seqid of an OPEN that failed, and that of its first LOCK. */
  EXPECT(-ENOENT, nfs_open(nfs, "/missing", O_RDWR, &file));
  EXPECT(-ENOENT, nfs_open(nfs, "/dir/file", O_RDWR, &file));
  EXPECT(0, nfs_open(nfs, "/file", O_RDWR, &file));
  EXPECT(0, nfs_lockf(nfs, file, NFS4_F_TLOCK, 1));
  EXPECT(0, nfs_lockf(nfs, file, NFS4_F_ULOCK, 1));
  EXPECT(0, nfs_close(nfs, file));

  /* The same request again is no retry. */
  EXPECT(-ENOENT, nfs_open(nfs, "/late", O_RDONLY, &file));
  EXPECT(0, nfs_rename(nfs, "/file", "/late"));
  EXPECT(0, nfs_open(nfs, "/late", O_RDONLY, &file));
  EXPECT(0, nfs_close(nfs, file));
  EXPECT(0, nfs_rename(nfs, "/late", "/file"));

  /* Opening a symlink fails first too. libnfs takes the padding after its text for the terminator. */
  EXPECT(0, nfs_symlink(nfs, "./file", "/link"));
  EXPECT(0, nfs_truncate(nfs, "/file", 2));
  EXPECT(0, nfs_open(nfs, "/link", O_RDONLY, &file));
  EXPECT(2, nfs_pread(nfs, file, 0, 4, text));
  EXPECT(0, strcmp(text, "te"));
  EXPECT(0, nfs_close(nfs, file));

  EXPECT(0, nfs_chmod(nfs, "/file", 0600));
  EXPECT(0, nfs_utimes(nfs, "/file", times));
  EXPECT(0, nfs_rename(nfs, "/file", "/dir/file"));
  EXPECT(0, nfs_unlink(nfs, "/dir/file"));
  EXPECT(0, nfs_unlink(nfs, "/link"));
  EXPECT(0, nfs_rmdir(nfs, "/dir"));
  return 0;
}
