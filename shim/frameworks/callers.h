/* Which library made a driver call. The answer is the first frame that is not a wrapper: gpushim,
 * the driver, the CUDA runtime, libc, and Python's bindings to them (CuPy's, cuda-python, ctypes,
 * cffi).
 *
 * Where the stack cannot be walked, the answer is the library of the return address, or none.
 * Everything here keeps errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LIBRARIES_MAX = 64, LIBRARY_NAME_SIZE = 48 };

enum framework {
  FRAMEWORK_NONE,
  FRAMEWORK_TORCH,
  FRAMEWORK_CUPY,
  FRAMEWORK_NUMBA,
  FRAMEWORK_JAX,
  FRAMEWORKS
};

/* Null for FRAMEWORK_NONE. library_name gives the same name for the framework's libraries. */
const char *framework_name(enum framework framework);

#define FRAMEWORK_BIT(framework) (1U << (framework))

/* Who is making the current thread's driver call. In these files, "the requester" is also that
 * thread. */
struct requester {
  char library[LIBRARY_NAME_SIZE]; /* "PyTorch", "libcublas", a program's name, or "unknown" */
  enum framework framework;        /* the framework whose own allocator made the call, if any */
  /* That allocator empties its cache after a failure, and tries again. The stack does not show
   * which driver call was made, so trust this only for cuMemAlloc, cuMemAllocManaged and
   * cuMemCreate. */
  bool retries;
  unsigned allocators; /* FRAMEWORK_BITs: allocators anywhere on the stack, which may hold locks */
  bool from_binding;   /* the interpreter or CuPy called a binding, with only wrappers in between */
};

/* Walks this thread's stack. For the slow path only, with no lock held. To tell Numba's and CuPy's
 * allocators from other Python code it asks the interpreter, unless GPUSHIM_FLUSH is off. That
 * takes at most 0.25 s once Python's symbols have been loaded. */
struct requester requester_find(void);

/* Whether the allocation under way, from the library with this id, is for a framework's caching
 * allocator. Call it with no lock held. The last answer is reused, so that requester_find takes at
 * most 1% of the time; a stale answer costs only speed or idle memory. */
bool library_has_own_cache(uint8_t id);

/* Valid for the life of the process. "unknown" for 0 and for an id that was never given out. */
const char *library_name(uint8_t id);

void callers_after_fork(void);

/* What follows, down to library_of_caller, is a thread's cache and is private to this module. */

enum { CALLER_CACHE_BITS = 7 };

struct caller_cache {
  /* Return addresses that are not in a wrapper. */
  struct caller_site {
    const void *address;
    uint8_t library;
  } sites[1 << CALLER_CACHE_BITS];
  /* Calls through wrappers, with the stack slot that holds the first return address beyond them.
   * The slot is read on every hit, since two libraries may call at the same depth. */
  struct caller_route {
    const void *address, *frame;
    const void *const *slot;
  } routes[1 << CALLER_CACHE_BITS];
  const void *latest; /* the return address that latest_caller gives, or null */
};

extern _Thread_local struct caller_cache *caller_cache __attribute__((tls_model("initial-exec")));

uint8_t caller_cache_miss(const void *return_address, const void *frame);

static inline size_t caller_index(const void *address, const void *frame) {
  uint64_t key = (uintptr_t)address + (uintptr_t)frame;
  return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - CALLER_CACHE_BITS));
}

/* The first return address beyond the wrappers if the route is cached; else `return_address`. */
__attribute__((no_sanitize_address)) static inline const void *
caller_follow(const struct caller_cache *cache, const void *return_address, const void *frame) {
  const struct caller_route *route = &cache->routes[caller_index(return_address, frame)];
  return route->address == return_address && route->frame == frame ? *route->slot : return_address;
}

/* The id of the library that called the hook: below LIBRARIES_MAX, and 0 for unknown. Pass the
 * hook's own __builtin_return_address(0) and __builtin_frame_address(0), with no lock held.
 *
 * A cache hit is a few loads, and a miss walks the stack. After a burst of 10 ms, walks may take
 * only 1% of the time; over that limit, the answer is the library of the return address. Python
 * code counts as the interpreter, and a library loaded where an unloaded one was inherits its
 * name. */
__attribute__((always_inline)) static inline uint8_t library_of_caller(const void *return_address,
                                                                       const void *frame) {
  struct caller_cache *cache = caller_cache;
  if (cache) {
    const void *address = caller_follow(cache, return_address, frame);
    const struct caller_site *site = &cache->sites[caller_index(address, NULL)];
    cache->latest = address;
    if (address && site->address == address) return site->library;
  }
  return caller_cache_miss(return_address, frame);
}

/* The return address by which this thread's last library_of_caller found its answer, or null. */
static inline const void *latest_caller(void) { return caller_cache ? caller_cache->latest : NULL; }
