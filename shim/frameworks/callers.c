#include "shim/frameworks/callers.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/frameworks/objects.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { RANGES_MAX = 256 };

/* A rate limit: a search puts `limit_clock` forward by this many times its length, and searches
 * stop while that clock is more than the burst ahead of the real one. */
#define SEARCH_WEIGHT 100
#define SEARCH_BURST CLOCK_SECOND

struct range {
  uintptr_t start, end;
  uint8_t library;
  bool wraps;
};

_Thread_local struct caller_cache *caller_cache __attribute__((tls_model("initial-exec")));

/* Both tables only grow, and an entry is complete before it is counted, so readers take no lock. */
static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;
static char names[LIBRARIES_MAX][LIBRARY_NAME_SIZE];
static atomic_size_t name_count = 1;
static struct range ranges[RANGES_MAX];
static atomic_size_t range_count;

static _Atomic uint64_t limit_clock;

static pthread_key_t cache_key;
static bool cache_key_made;

const char *library_name(uint8_t id) { return id && id < name_count ? names[id] : "unknown"; }

void callers_after_fork(void) { pthread_mutex_init(&tables_lock, NULL); }

/* Under tables_lock. */
static uint8_t library_id(const char name[LIBRARY_NAME_SIZE]) {
  size_t count = name_count;
  for (size_t id = 1; id < count; id++)
    if (strcmp(names[id], name) == 0) return (uint8_t)id;
  if (count == LIBRARIES_MAX) return 0;
  memcpy(names[count], name, LIBRARY_NAME_SIZE);
  name_count = count + 1;
  return (uint8_t)count;
}

static const struct range *range_known(const void *address) {
  for (size_t i = 0, count = range_count; i < count; i++)
    if (ranges[i].start <= (uintptr_t)address && (uintptr_t)address < ranges[i].end)
      return &ranges[i];
  return NULL;
}

static struct range range_search(const void *address) {
  const struct range *known = range_known(address);
  if (known) return *known;
  struct object object;
  if (!object_find(address, &object)) return (struct range){0};

  SCOPED_LOCK(&tables_lock);
  struct range range = {object.start, object.end, library_id(object.name), object_wraps(&object)};
  if (range_count < RANGES_MAX && !range_known(address)) {
    ranges[range_count] = range;
    range_count++;
  }
  return range;
}

static void cache_free(void *cache) {
  caller_cache = NULL;
  free(cache);
}

static void cache_key_make(void) {
  cache_key_made = pthread_key_create(&cache_key, cache_free) == 0;
}

static void cache_make(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, cache_key_make);
  if (!cache_key_made) return;
  struct caller_cache *cache = calloc(1, sizeof *cache);
  if (cache && pthread_setspecific(cache_key, cache) == 0)
    caller_cache = cache;
  else
    free(cache);
}

static uint8_t remember_site(const void *address, uint8_t library) {
  if (!caller_cache) return library;
  caller_cache->sites[caller_index(address, NULL)] = (struct caller_site){address, library};
  caller_cache->latest = address;
  return library;
}

/* The first frame beyond the wrappers. */
struct origin {
  const void *address, *stack;
  uint8_t library;
};

static bool find_origin(const void *address, const void *stack, void *state) {
  struct range range = range_search(address);
  if (!range.wraps) *(struct origin *)state = (struct origin){address, stack, range.library};
  return range.wraps;
}

/* The slot is the top word of the callee's frame on x86-64, and lower in it on aarch64. There is
 * none to find if return addresses are signed, or if the walk crossed to another stack. */
__attribute__((no_sanitize_address, no_sanitize_thread)) static const void *const *
find_slot(const struct origin *origin, const void *frame) {
  enum { WRAPPER_FRAMES_BYTES_MAX = 64 << 10 };
  if ((uintptr_t)origin->stack - (uintptr_t)frame > WRAPPER_FRAMES_BYTES_MAX) return NULL;
  const void *const *slot = origin->stack;
  while ((uintptr_t)--slot > (uintptr_t)frame)
    if (*slot == origin->address) return slot;
  return NULL;
}

static uint8_t search(const void *return_address, const void *frame) {
  struct range range = range_search(return_address);
  if (!range.wraps) return remember_site(return_address, range.library);

  struct origin origin = {0};
  stack_walk(find_origin, &origin);
  if (!origin.address) return range.library;
  const void *const *slot = find_slot(&origin, frame);
  if (slot && caller_cache)
    caller_cache->routes[caller_index(return_address, frame)] =
        (struct caller_route){return_address, frame, slot};
  return remember_site(origin.address, origin.library);
}

static uint8_t search_rate_limited(const void *return_address, const void *frame) {
  uint64_t start = clock_now(), limit = limit_clock;
  if (limit > start + SEARCH_BURST) {
    const struct range *range = range_known(return_address);
    return range ? range->library : 0;
  }
  if (limit < start) atomic_compare_exchange_strong(&limit_clock, &limit, start);

  KEEP_ERRNO;
  if (!caller_cache) cache_make();
  uint8_t library = search(return_address, frame);

  /* One search that was descheduled, or waited for the loader, must not stop all others. */
  uint64_t cost = (clock_now() - start) * SEARCH_WEIGHT;
  limit_clock += cost < SEARCH_BURST / 4 ? cost : SEARCH_BURST / 4;
  return library;
}

uint8_t caller_cache_miss(const void *return_address, const void *frame) {
  if (caller_cache) {
    caller_cache->latest = NULL;
    const void *address = caller_follow(caller_cache, return_address, frame);
    const struct range *range = range_known(address);
    if (range && !range->wraps) return remember_site(address, range->library);
  }
  return search_rate_limited(return_address, frame);
}
