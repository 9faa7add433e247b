/* Usage: cost SHAPE STORE SEED memory|time. Prints the lines that cost.h describes. */
#include "tests/integration/differential/cost/cost.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name;
  void (*run)(Job *);
} shapes[] = {{"pipeline", pipeline}, {"phases", phases},   {"streams", streams},
              {"threads", threads},   {"crowded", crowded}, {"sizes", sizes}};

static const char *const stores[] = {
    [PLAIN] = "plain", [ORDERED] = "ordered", [KEPT] = "kept", [MIXED] = "mixed"};

static Job start(Store store, uint64_t seed) {
  Job job = {.store = store, .random = (seed + 1) * 0x9e3779b97f4a7c15U};
  size_t total = 0;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&job.context, 0));
  MUST(cuCtxSetCurrent(job.context));
  MUST(cuDeviceTotalMem(&total, 0));
  job.largest = total / 32 < 2 * GIB ? total / 32 : 2 * GIB;
  job.stream = new_stream();
  calls_start();
  if (store == KEPT) {
    CUmemoryPool pool = NULL;
    cuuint64_t threshold = UINT64_MAX;
    MUST(cuDeviceGetDefaultMemPool(&pool, 0));
    MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  }
  return job;
}

static int usage(void) {
  fprintf(stderr, "usage: cost SHAPE STORE SEED memory|time\n");
  return 2;
}

int main(int argc, char **argv) {
  if (argc != 5) return usage();
  size_t shape = 0;
  size_t store = 0;
  while (shape < COUNT(shapes) && strcmp(shapes[shape].name, argv[1]) != 0) shape++;
  while (store < COUNT(stores) && strcmp(stores[store], argv[2]) != 0) store++;
  char *end = NULL;
  uint64_t seed = strtoull(argv[3], &end, 10);
  bool measures_memory = strcmp(argv[4], "memory") == 0;
  if (shape == COUNT(shapes) || store == COUNT(stores) || end == argv[3] || *end ||
      (!measures_memory && strcmp(argv[4], "time") != 0))
    return usage();

  Job job = start((Store)store, seed);
  meter_open(measures_memory);
  meter_start();
  shapes[shape].run(&job);
  meter_stop();
  point_of_need("end");
  return fflush(stdout) != 0 || ferror(stdout);
}
