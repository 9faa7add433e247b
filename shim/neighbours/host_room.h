/* How much more host memory gpushim may take, given what it has in this process and in those that
 * share its records. Call after options_load. Thread-safe, and keeps errno. */
#pragma once

#include <stdint.h>

/* Both show in MemAvailable. */
enum host_kind {
  HOST_PAGES,   /* the driver's, which the kernel charges to no cgroup */
  HOST_BUFFERS, /* ordinary memory that has been touched, which it does charge */
};

/* What is left alone, of the machine's memory and under each cgroup's limit. */
enum host_reserve {
  RESERVE_LEAST, /* 512 MiB */
  RESERVE_FIFTH, /* at least that, and a fifth of what would be free if gpushim had taken none */
};

struct host_room {
  uint64_t left; /* bytes that may be taken now */
  uint64_t most; /* the same if gpushim had taken none, in any process */
};

/* Reads the kernel's files and the records. Other processes take memory too, so ask again for each
 * piece, and keep the pieces short. */
struct host_room host_room_now(enum host_reserve reserve);

/* Call just after taking memory, and around giving it back. Other processes see it at once. */
void host_room_take(enum host_kind kind, uint64_t bytes);
void host_room_give(enum host_kind kind, uint64_t bytes);
