/* The library's own lookups of symbols. */
#pragma once

#include <dlfcn.h>

/* A sanitizer's runtime calls dlsym before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Calls the dlsym at `function` so that RTLD_NEXT means after this library. */
void *dlsym_through(void *function, void *handle, const char *name);

/* Goes past any preload's dlsym, ours too. */
void *dlsym_of_libc(void *handle, const char *name);

/* The program must not find an error of ours. glibc frees the message at the call after it. */
static inline void dlerror_clear(void) {
  while (dlerror()) continue;
}
