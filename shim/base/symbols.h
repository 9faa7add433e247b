/* The library's own lookups of symbols. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* A sanitizer's runtime calls dlsym before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Calls the dlsym at `function` from a frame in this library. dlsym goes by its return address, so
 * RTLD_NEXT then searches the objects after this library. */
void *dlsym_through(void *function, void *handle, const char *name);

/* Calls libc's own dlsym, bypassing any that a preloaded library interposes, ours included. */
void *dlsym_of_libc(void *handle, const char *name);

/* Stores dlsym's result in the function pointer at `function`, for which ISO C has no cast. */
static inline bool dlsym_into(void *function, void *handle, const char *name) {
  void *address = dlsym(handle, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* Discards a pending dlerror, so that the program never sees one that we caused. It loops because
 * glibc frees a message only at the call after the one that returned it. */
static inline void dlerror_clear(void) {
  while (dlerror()) continue;
}
