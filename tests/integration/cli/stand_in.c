/* A library for the doctor to examine. STAND_IN_LEAK names a way to the driver that it misses. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int gpushim_v1_active(void) { return 1; }

int cuMemAlloc_v2(uint64_t *address, size_t size) {
  (void)address, (void)size;
  return 2;
}

static void *real_dlsym(void *handle, const char *name) {
  union {
    void *address;
    void *(*function)(void *, const char *);
  } real = {dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5")};
  if (!real.address) real.address = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  return real.address ? real.function(handle, name) : NULL;
}

static bool leaks(const char *way) {
  const char *leak = getenv("STAND_IN_LEAK");
  return leak && strcmp(leak, way) == 0;
}

int cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags,
                        void *status) {
  (void)name, (void)version, (void)flags, (void)status;
  *address = real_dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
  return 0;
}

void *dlsym(void *handle, const char *name) {
  /* A sanitizer starts up through this. It needs a tail call, so the file is always optimised. */
  if (handle == RTLD_NEXT) return real_dlsym(handle, name);
  if (leaks("crash") && strcmp(name, "cuMemAlloc_v2") == 0) abort();
  bool is_hooked = (strcmp(name, "cuMemAlloc_v2") == 0 && !leaks("dlsym")) ||
                   (strcmp(name, "cuGetProcAddress_v2") == 0 && !leaks("cuGetProcAddress"));
  return real_dlsym(is_hooked ? RTLD_DEFAULT : handle, name);
}
