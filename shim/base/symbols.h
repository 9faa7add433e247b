/* The library's own lookups of symbols. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* A sanitizer's runtime calls dlsym before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Calls the dlsym at `function` so that RTLD_NEXT means after this library. */
void *dlsym_through(void *function, void *handle, const char *name);

/* Goes past any preload's dlsym, ours too. */
void *dlsym_of_libc(void *handle, const char *name);

/* Stores dlsym's result in the function pointer at `function`, for which ISO C has no cast. */
static inline bool dlsym_into(void *function, void *handle, const char *name) {
  void *address = dlsym(handle, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* The program must not find an error of ours. glibc frees the message at the call after it. */
static inline void dlerror_clear(void) {
  while (dlerror()) continue;
}
