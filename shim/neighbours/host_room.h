/* How much more host memory gpushim may take, given what it has taken in this process and in the
 * others that share GPUSHIM_DIR. Call after options_load. Thread-safe, and keeps errno. */
#pragma once

#include <stdint.h>

/* Taking either kind lowers MemAvailable. */
enum host_kind {
  HOST_PAGES,   /* allocated by the driver; the kernel charges these to no cgroup */
  HOST_BUFFERS, /* ordinary memory that has been touched, which is charged to the cgroup */
};

/* How much memory gpushim leaves free, both on the machine and under each cgroup's limit. */
enum host_reserve {
  RESERVE_LEAST, /* 512 MiB */
  RESERVE_FIFTH, /* a fifth of what would be free had gpushim taken none, and at least 512 MiB */
};

struct host_room {
  uint64_t left; /* bytes that may be taken now */
  uint64_t most; /* what `left` would be if gpushim had taken none, in any process */
};

/* Reads /proc, the cgroup files and the shared records. Other processes take memory too, so
 * allocate in small pieces, and call this again before each. */
struct host_room host_room_now(enum host_reserve reserve);

/* Call host_room_take just after allocating, and host_room_give just before or after freeing. Other
 * processes see the new count at once. */
void host_room_take(enum host_kind kind, uint64_t bytes);
void host_room_give(enum host_kind kind, uint64_t bytes);
