/* Mounting with libnfs, and checking what its calls return. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include <nfsc/libnfs.h>

/* The message is that of the context called `nfs`. */
#define EXPECT(expected, call) expect(nfs, expected, call, #call, __LINE__)

static void expect(struct nfs_context *nfs, int expected, int got, const char *call, int line) {
  if (got != expected) {
    fprintf(stderr, "line %d: %s gave %d, not %d: %s\n", line, call, got, expected, nfs_get_error(nfs));
    exit(1);
  }
}

/* Without a name, libnfs makes one from the process ID and the time. */
static struct nfs_context *mount_url(const char *text, const char *name) {
  struct nfs_context *nfs = nfs_init_context();
  struct nfs_url *url = nfs_parse_url_dir(nfs, text);
  EXPECT(1, url != NULL);
  if (name) nfs4_set_client_name(nfs, name);
  EXPECT(0, nfs_mount(nfs, url->server, url->path));
  return nfs;
}
