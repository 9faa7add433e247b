/* What the kernel says about host memory: how much more the process can take before it is killed or
 * throttled, and from which NUMA nodes. Every call reads /proc afresh, and keeps errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The most that is read of any one file, and the longest line, in bytes. */
enum { HOST_FILE_MAX = 4 << 20, HOST_LINE_MAX = 4096 };
enum { CGROUPS_MAX = 8 };

/* The cause and the cure to show when the driver makes no host pages. The driver asks for the
 * process's NUMA nodes with get_mempolicy, which Docker denies by default. */
#define HOST_PAGES_REFUSED "the driver refuses to make host pages"
#define HOST_PAGES_CURE "let the job call get_mempolicy, as `docker run --cap-add SYS_NICE` does"

/* Sizes are in bytes. File cache that the kernel can drop counts as room; swap does not. */
struct host_memory {
  uint64_t available; /* MemAvailable; 0 if /proc/meminfo cannot be read, or malloc fails */
  size_t cgroup_count;
  /* The process's cgroup and its ancestors, v1 or v2, but only those with a memory limit. If there
   * are more than CGROUPS_MAX, the last entry has the least room of all the rest. */
  struct cgroup {
    uint64_t id; /* its folder's inode, which is the same in every container */
    uint64_t room;
  } cgroups[CGROUPS_MAX];
};

struct host_memory host_memory_read(void);

/* As host_memory_read, but looks for /proc and the cgroup mounts under the folder `root`. */
struct host_memory host_memory_read_under(const char *root);

/* A bit for each of the first 64 nodes that the process may take memory from; 0 if unknown. */
uint64_t host_nodes_under(const char *root);
