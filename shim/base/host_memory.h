/* How much more host memory the process can take before it is ended or throttled. */
#pragma once

#include <stdint.h>

/* The most that is read of any one file, and the longest line, in bytes. */
enum { HOST_FILE_MAX = 4 << 20, HOST_LINE_MAX = 4096 };

/* The least of MemAvailable and the room under each enclosing cgroup limit, v1 or v2. File cache
 * that the kernel can drop counts as room; swap does not. Zero if /proc/meminfo cannot be read,
 * or malloc fails.
 *
 * Reads several files at each call. Keeps errno. */
uint64_t host_memory_available(void);

/* The same, with /proc and the cgroup mounts looked for below `root`. */
uint64_t host_memory_available_under(const char *root);
