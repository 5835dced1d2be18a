/* Two libnfs clients get in the way of each other's locks, and then count to 200 in one file.
 * Usage: libnfs-locks URL, of a directory that the URL's user may write. */
#include <sys/wait.h>
#include <unistd.h>

#include "libnfs-expect.h"

enum { LINES_EACH = 100, LINE_BYTES = 8 };

struct client {
  struct nfs_context *nfs;
  struct nfsfh *file;
};

/* libnfs can lock only one file in the life of a context. */
static struct client open_as(const char *url, const char *name, const char *path) {
  struct client client = {mount_url(url, name)};
  struct nfs_context *nfs = client.nfs;
  EXPECT(0, nfs_open(nfs, path, O_RDWR, &client.file));
  return client;
}

/* Tells a conflict from other failures, which libnfs gives the same number. */
static int or_conflict(struct client client, int result) {
  return result < 0 && strstr(nfs_get_error(client.nfs), "NFS4ERR_DENIED") ? -EAGAIN : result;
}

static int lock(struct client client, enum nfs4_lock_op op, int start, int length) {
  uint64_t offset;
  nfs_lseek(client.nfs, client.file, start, SEEK_SET, &offset);
  return or_conflict(client, nfs_lockf(client.nfs, client.file, op, length));
}

static int lock_to_read(struct client client, int start, int length) {
  struct nfs4_flock range = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return or_conflict(client, nfs_fcntl(client.nfs, client.file, NFS4_F_SETLK, &range));
}

#define EXPECT_OF(client, expected, function, ...) \
  expect(client.nfs, expected, function(client, __VA_ARGS__), #client ": " #function, __LINE__)

static void conflict(const char *url) {
  struct client a = open_as(url, "a", "/contended"), b = open_as(url, "b", "/contended");
  EXPECT_OF(a, 0, lock, NFS4_F_TLOCK, 0, 10);
  EXPECT_OF(b, -EAGAIN, lock, NFS4_F_TEST, 9, 10);
  EXPECT_OF(b, -EAGAIN, lock, NFS4_F_TLOCK, 9, 10);
  EXPECT_OF(b, -EAGAIN, lock, NFS4_F_TLOCK, 9, 10);
  EXPECT_OF(b, -EAGAIN, lock_to_read, 0, 1);
  EXPECT_OF(b, 0, lock, NFS4_F_TLOCK, 10, 10);
  EXPECT_OF(a, -EAGAIN, lock, NFS4_F_TLOCK, 19, 1);

  /* Unlocking the middle leaves both ends. */
  EXPECT_OF(a, 0, lock, NFS4_F_ULOCK, 4, 2);
  EXPECT_OF(b, 0, lock, NFS4_F_TLOCK, 4, 2);
  EXPECT_OF(b, -EAGAIN, lock, NFS4_F_TLOCK, 3, 1);
  EXPECT_OF(b, -EAGAIN, lock, NFS4_F_TLOCK, 6, 1);

  EXPECT_OF(a, 0, lock_to_read, 100, 10);
  EXPECT_OF(b, 0, lock_to_read, 100, 10);
  EXPECT_OF(b, -EAGAIN, lock, NFS4_F_TLOCK, 100, 10);

  struct nfs_context *nfs = a.nfs;
  EXPECT(0, nfs_close(nfs, a.file));
  EXPECT_OF(b, 0, lock, NFS4_F_TLOCK, 0, 200);
  nfs = b.nfs;
  EXPECT(0, nfs_close(nfs, b.file));
}

/* Each line is the number in the one before it, plus one. */
static void count(const char *url) {
  struct client client = open_as(url, NULL, "/counted");
  struct nfs_context *nfs = client.nfs;
  for (int round = 0; round < LINES_EACH; round++) {
    struct nfs_stat_64 status;
    char line[16] = "0";
    int result;
    while ((result = lock(client, NFS4_F_TLOCK, 0, 1)) == -EAGAIN) usleep(1000);
    EXPECT(0, result);
    EXPECT(0, nfs_fstat64(nfs, client.file, &status));
    if (status.nfs_size) EXPECT(LINE_BYTES, nfs_pread(nfs, client.file, status.nfs_size - LINE_BYTES, LINE_BYTES, line));
    snprintf(line, sizeof line, "%07d\n", atoi(line) + 1);
    EXPECT(LINE_BYTES, nfs_pwrite(nfs, client.file, status.nfs_size, LINE_BYTES, line));
    EXPECT(0, lock(client, NFS4_F_ULOCK, 0, 1));
    usleep(500);
  }
  EXPECT(0, nfs_fsync(nfs, client.file));
  EXPECT(0, nfs_close(nfs, client.file));
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  struct nfs_context *nfs = mount_url(argv[1], "creator");
  struct nfsfh *file;
  int status;
  EXPECT(0, nfs_create(nfs, "/contended", O_RDWR | O_EXCL, 0644, &file));
  EXPECT(0, nfs_close(nfs, file));
  EXPECT(0, nfs_create(nfs, "/counted", O_RDWR | O_EXCL, 0644, &file));
  EXPECT(0, nfs_close(nfs, file));
  conflict(argv[1]);

  pid_t child = fork();
  EXPECT(1, child >= 0);
  count(argv[1]);
  return child && (wait(&status) != child || status != 0);
}
