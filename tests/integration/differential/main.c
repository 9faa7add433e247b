/* Usage: differential SEED OPERATIONS [FIRST [safe|risky]]. Prints the lines that world.h
 * describes, from operation FIRST on, which must start an episode. */
#include "tests/integration/differential/world.h"
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Creating a context takes a GPU a good part of a second, so few episodes have a second one. */
enum { EPISODE = 1000, SECOND_CONTEXT_EVERY = 25, FIRST_SECOND_CONTEXT = 2 };

World world;

/* The slow ones are rare. */
static const struct {
  size_t weight;
  void (*run)(void);
} operations[] = {
    {250, allocate},          {20, allocate_badly}, {225, release},    {40, release_badly},
    {50, write_block},        {20, copy_block},     {50, read_block},  {10, overrun_block},
    {160, query_block},       {20, query_badly},    {10, share_block}, {15, set_sync_memops},
    {10, query_card},         {4, toggle_pool},     {6, choose_pool},  {60, query_pool},
    {15, set_pool_attribute}, {6, trim_pool},       {8, capture},      {6, replace_stream},
    {15, synchronize},
};

static void run_any(void) {
  size_t total = 0;
  for (size_t i = 0; i < COUNT(operations); i++) total += operations[i].weight;
  size_t chosen = 0;
  for (size_t left = below(total); left >= operations[chosen].weight; chosen++)
    left -= operations[chosen].weight;
  context_enter(&world.contexts[world.contexts[1].handle ? below(2) : 0]);
  operations[chosen].run();
}

static void end_episode(void) {
  announce("end_episode");
  if (world.contexts[1].handle) second_context_close();
  release_all();
  reset_pools();
}

#define NEED(call) need(#call, call)
static void need(const char *call, CUresult code) {
  if (code == CUDA_SUCCESS) return;
  fprintf(stderr, "differential: %s failed with code %d\n", call, (int)code);
  exit(1);
}

static void map_page(void) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle page = 0;
  if (cuMemCreate(&page, 2 * MIB, &properties, 0) != CUDA_SUCCESS) return;
  NEED(cuMemAddressReserve(&world.mapped, 2 * MIB, 0, 0, 0));
  NEED(cuMemMap(world.mapped, 2 * MIB, 0, page, 0));
  NEED(cuMemSetAccess(world.mapped, 2 * MIB, &access, 1));
  NEED(cuMemRelease(page));
}

static void start(uint64_t seed, uint64_t first, uint64_t count) {
  char name[128];
  void *pinned = NULL;
  NEED(cuInit(0));
  NEED(cuDeviceGetName(name, sizeof name, 0));
  NEED(cuDevicePrimaryCtxRetain(&world.contexts[0].handle, 0));
  NEED(cuDeviceGetDefaultMemPool(&world.pools[DEFAULT_POOL], 0));
  printf("# seed=%" PRIu64 " first=%" PRIu64 " operations=%" PRIu64 " calls=%s device=%s\n", seed,
         first, count, world.risky ? "risky" : "safe", name);
  context_furnish(&world.contexts[0]);
  NEED(cuMemHostAlloc(&pinned, WINDOW, CU_MEMHOSTALLOC_PORTABLE));
  world.pinned = pinned;
  map_page();
  start_pools();
}

static bool parse(const char *text, uint64_t *value) {
  char *end = NULL;
  errno = 0;
  *value = strtoull(text, &end, 10);
  return isdigit((unsigned char)*text) && !*end && !errno;
}

int main(int argc, char **argv) {
  uint64_t seed = 0;
  uint64_t count = 0;
  uint64_t first = 0;
  world.risky = argc > 4 && strcmp(argv[4], "risky") == 0;
  if (argc < 3 || argc > 5 || !parse(argv[1], &seed) || !parse(argv[2], &count) ||
      (argc > 3 && !parse(argv[3], &first)) || first % EPISODE || count > UINT64_MAX - first ||
      (argc > 4 && !world.risky && strcmp(argv[4], "safe") != 0)) {
    fprintf(stderr,
            "usage: differential SEED OPERATIONS [FIRST [safe|risky]]\n"
            "The numbers are whole, and FIRST is a multiple of %d.\n",
            EPISODE);
    return 2;
  }
  start(seed, first, count);
  if (!thread_start()) {
    fprintf(stderr, "differential: cannot start a thread\n");
    return 1;
  }
  for (uint64_t number = first; number < first + count; number++) {
    operation_open(seed, number);
    if (number % EPISODE == EPISODE - 1 || number == first + count - 1)
      end_episode();
    else if (number % (SECOND_CONTEXT_EVERY * EPISODE) == FIRST_SECOND_CONTEXT * EPISODE)
      second_context_open();
    else
      run_any();
    operation_close();
  }
  thread_stop();
  return fflush(stdout) != 0 || ferror(stdout);
}
