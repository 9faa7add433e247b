/* Preloaded, it lets a case write the kernel's files: /proc/self/NAME is read from proc-NAME in the
 * working folder, if that exists. */
#include "tests/support/harness/case.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
FILE *fopen(const char *path, const char *mode) {
  static const char folder[] = "/proc/self/";
  char own[64] = "";
  if (!strncmp(path, folder, strlen(folder)))
    (void)snprintf(own, sizeof own, "proc-%s", path + strlen(folder));
  return AS(fopen, dlsym(RTLD_NEXT, "fopen"))(access(own, F_OK) == 0 ? own : path, mode);
}
