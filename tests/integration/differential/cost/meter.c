/* Measures a program's memory by the driver's own cuMemGetInfo, past any hook, and its time. */
#include "include/gpushim.h"
#include "tests/integration/differential/cost/cost.h"
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static CUresult (*driver_get_info)(size_t *, size_t *);
static bool wants_memory;
static size_t free_at_start;
static double start_time;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void meter_open(bool measures_memory) {
  wants_memory = measures_memory;
  /* A preload answers dlsym too, so this asks glibc's. */
  void *(*glibc_dlsym)(void *, const char *) = NULL;
  void *found = dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym");
  memcpy(&glibc_dlsym, &found, sizeof found);
  found = glibc_dlsym ? glibc_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetInfo_v2") : NULL;
  Dl_info place;
  if (!found || !dladdr(found, &place) || !strstr(place.dli_fname, "libcuda.so")) {
    fprintf(stderr, "the driver's own cuMemGetInfo was not found\n");
    _exit(1);
  }
  memcpy(&driver_get_info, &found, sizeof found);
}

size_t meter_free_bytes(void) {
  size_t available = 0;
  size_t total = 0;
  MUST(driver_get_info(&available, &total));
  return available;
}

void meter_start(void) {
  free_at_start = meter_free_bytes();
  start_time = now();
}

static size_t in_use(void) {
  size_t available = meter_free_bytes();
  return available < free_at_start ? free_at_start - available : 0;
}

void point_of_need(const char *name) {
  if (!wants_memory) return;
  size_t held = in_use();
  CUmemoryPool pool = NULL;
  MUST(cuDeviceGetDefaultMemPool(&pool, 0));
  MUST(cuMemPoolTrimTo(pool, 0));
  (void)gpushim_trim(0);
  printf("memory %s %zu %zu\n", name, held, in_use());
}

void meter_stop(void) {
  MUST(cuCtxSynchronize());
  if (!wants_memory) printf("time %.6f\n", now() - start_time);
}
