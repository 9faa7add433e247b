#include "shim/base/symbols.h"

#if defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

/* The result passes through a volatile to prevent a tail call. */
UNCHECKED void *dlsym_through(void *function, void *handle, const char *name) {
  union {
    void *address;
    void *(*call)(void *, const char *);
  } both = {function};
  void *volatile address = both.call(handle, name);
  return address;
}

UNCHECKED void *dlsym_of_libc(void *handle, const char *name) {
  static void *_Atomic in_libc;
  if (!in_libc) in_libc = dlvsym(RTLD_NEXT, "dlsym", FIRST_VERSION);
  return dlsym_through(in_libc, handle, name);
}
