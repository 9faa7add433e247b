/* The kernel's files about memory. The input is their contents, separated by form feeds. */
#include "shim/base/host_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { FOLDERS = 3 };

static const char *const names[] = {"proc",
                                    "proc/self",
                                    "cg",
                                    "proc/self/mountinfo",
                                    "proc/self/cgroup",
                                    "cg/memory.max",
                                    "cg/memory.current",
                                    "cg/memory.stat",
                                    "proc/meminfo",
                                    "proc/self/status"};
static const size_t name_count = sizeof names / sizeof *names;
static char root[] = "/tmp/gpushim-fuzz-XXXXXX";

static const char *path_of(size_t index) {
  static char path[128];
  (void)snprintf(path, sizeof path, "%s/%s", root, names[index]);
  return path;
}

static void clean_up(void) {
  for (size_t i = name_count; i--;) (void)remove(path_of(i));
  rmdir(root);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (access(root, F_OK) != 0) {
    if (!mkdtemp(root) || atexit(clean_up) != 0) abort();
    for (size_t i = 0; i < FOLDERS; i++) mkdir(path_of(i), 0700);
  }
  for (size_t i = FOLDERS; i < name_count; i++) {
    const uint8_t *end = memchr(data, '\f', size);
    size_t length = end ? (size_t)(end - data) : size;
    FILE *file = fopen(path_of(i), "w");
    if (!file || fwrite(data, 1, length, file) != length || fclose(file) != 0) abort();
    data += length + (end != NULL);
    size -= length + (end != NULL);
  }
  if (host_memory_read_under(root).cgroup_count > CGROUPS_MAX) abort();
  (void)host_nodes_under(root);
  return 0;
}
