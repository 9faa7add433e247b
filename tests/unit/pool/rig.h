/* A pool on the model, driven as the hooks drive it. Every block is reported to the model, and the
 * figures are compared with the model's after every call. A broken rule aborts. */
#pragma once

#include "pool/front/private.h"
#include "tests/unit/pool/model.h"

#define SECOND (1000 * MILLISECOND)

/* In place of a stream: the call is not stream-ordered. */
enum { NO_STREAM = -1, ACCOUNTS = 2 };

struct block {
  uint64_t address; /* 0 if the request failed */
  uint64_t bytes;
  int stream; /* on which it was allocated or last used */
  int context;
  uint64_t position; /* in that stream, at that time */
  bool used;
};

struct rig {
  struct pool *pool;
  struct model model;
  struct context_cache *caches[CONTEXTS];
  struct account *accounts[ACCOUNTS];
  struct lane *lanes[STREAMS];
  uint64_t ids;

  /* For the calls that follow. */
  struct lane_traits traits;
  struct outer_steps outer;
  int account, context;
  uint8_t tag;
  const void *thread;
  bool postpone, sees_events;
  unsigned check_every; /* calls between two runs of the invariant checker */

  /* Of the last request. */
  int status;
  unsigned attempts;
  struct ladder ladder;

  struct block *blocks; /* live ones, in no order */
  size_t count, capacity;
  uint64_t live, cache_live, cache_peak, calls, copies;
};

/* No limit, no spilling, and the default times. */
struct pool_settings rig_settings(uint64_t card);
struct rig *rig_create(struct pool_settings settings, uint64_t seed);
/* Frees everything, allocates the whole card from each store, and checks that nothing is left. */
void rig_destroy(struct rig *rig);
void rig_check(struct rig *rig);

/* Null if it cannot be opened. */
struct lane *rig_lane(struct rig *rig, int stream);

/* Climbs the ladder if it has to. Returns the address, or 0 with `status` set. */
uint64_t rig_allocate(struct rig *rig, int stream, uint64_t bytes);
/* First orders the free behind the block's use, as a correct program does. */
int rig_free(struct rig *rig, int stream, uint64_t address);
void rig_free_all(struct rig *rig);
struct block *rig_block(struct rig *rig, uint64_t address);
static inline bool rig_in_arena(uint64_t address) { return address < MODEL_BLOCKS; }

void rig_launch(struct rig *rig, int stream);
/* A kernel that uses the block. */
void rig_use(struct rig *rig, int stream, uint64_t address);
/* `known` if the hooks can tell that the stream waits for the host. */
void rig_park(struct rig *rig, int stream, bool known);
void rig_order(struct rig *rig, int waiter, int stream);
void rig_synchronize(struct rig *rig, int stream);
void rig_close_stream(struct rig *rig, int stream);
void rig_reset_context(struct rig *rig, int context);
/* Lets time pass, with the ticks of the background thread. */
void rig_idle(struct rig *rig, uint64_t ns);
