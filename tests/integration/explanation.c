/* A failure explains itself, and the option that it names lets the same job finish. */
#include "tests/support/harness/peer.h"
#include "tests/support/harness/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Runs a HELPER case that must run out of memory, and returns what it printed. */
static const char *explanation_of(const char *job) {
  const char *text = output_of(EXIT_FAILURE, HELPER_COMMAND(job));
  AT_MOST(occurrences(text, "gpushim: "), 20);
  return text;
}

/* Takes the value from the first command that sets the option. */
static void follow_advice(const char *explanation, const char *variable) {
  char *flag = strdup(strchr(variable, '_'));
  for (char *at = flag; *at; at++) *at = (char)(*at == '_' ? '-' : tolower(*at));
  const char *marker = formatted(" -%s ", flag);
  free(flag);
  const char *value = after(explanation, marker);
  if (!strncmp(value, "auto", 4)) value = after(value, marker);
  setenv(variable, formatted("%.*s", (int)strcspn(value, " "), value), 1);
}

CASE(grow_a_little_past_the_card, HELPER) {
  start();
  for (int i = 0; i < 17; i++) use(take(GIB, NULL), GIB, NULL);
  OK(cuCtxSynchronize());
}

CASE(grow_to_half_the_card, HELPER) {
  start();
  for (int i = 0; i < 8; i++) take(GIB, NULL);
}

CASE(a_job_that_is_too_large_is_cured_by_spilling, POOLING, BOTH_STORES) {
  const char *text = explanation_of("grow_a_little_past_the_card");
  HOLDS(text, "1.0 GiB asked (1073741824 bytes); 16.0 GiB live");
  HOLDS(text, in_arena() ? "cuMemAllocAsync from cases" : "cuMemAlloc from cases");
  HOLDS(text, "live in cases 16.0 GiB");
  HOLDS(text, "wait off, spill off");
  HOLDS(text, "a ceiling");
  follow_advice(text, "GPUSHIM_SPILL");
  output_of(0, HELPER_COMMAND("grow_a_little_past_the_card"));
}

CASE(a_spill_that_is_too_small_is_raised, POOL, .env = {"GPUSHIM_SPILL=512M"}, BOTH_STORES) {
  follow_advice(explanation_of("grow_a_little_past_the_card"), "GPUSHIM_SPILL");
  output_of(0, HELPER_COMMAND("grow_a_little_past_the_card"));
}

CASE(a_limit_that_is_too_low_is_raised, PRELOADED, .env = {"GPUSHIM_LIMIT=4G"}, BOTH_STORES) {
  follow_advice(explanation_of("grow_to_half_the_card"), "GPUSHIM_LIMIT");
  output_of(0, HELPER_COMMAND("grow_to_half_the_card"));
}

CASE(a_crowded_card_is_cured_by_waiting, POOL | RESCUE, .env = {SHARED_CARD}, .talks = true,
     BOTH_STORES) {
  struct peer holder = peer_start(WITHOUT_GPUSHIM);
  peer_take(holder, 12 * GIB);
  const char *text = explanation_of("grow_to_half_the_card");
  HOLDS(text, "others:  12.0 GiB in other processes");
  follow_advice(text, "GPUSHIM_WAIT");
  pid_t job = fork();
  if (!job) exec_helper("grow_to_half_the_card");
  EVENTUALLY(waiters() == 1);
  peer_end(holder);
  EQUAL(wait_for(job), 0);
}

CASE(waiting_is_not_advised_where_it_would_be_skipped, POOL, .env = {SHARED_CARD},
     .says = "cure:    gpushim run --fit", .each = {"GPUSHIM_LIMIT=6G", "GPUSHIM_LIMIT=7G"}) {
  CUdeviceptr block = 0;
  peer_take(peer_start(WITHOUT_GPUSHIM), 15 * GIB + GIB / 2);
  start();
  REFUSED(cuMemAlloc(&block, 7 * GIB + 2 * MIB), OUT_OF_MEMORY);
}

CASE(allocate_behind_slow_frees, HELPER) {
  start();
  crowd_with_pending_frees(new_stream());
  allocate(10 * GIB);
}

CASE(a_drain_that_is_too_short_is_raised, POOL | RESCUE,
     .each = {"GPUSHIM_DRAIN_TIMEOUT=0", "GPUSHIM_DRAIN_TIMEOUT=1ms"}) {
  follow_advice(explanation_of("allocate_behind_slow_frees"), "GPUSHIM_DRAIN_TIMEOUT");
  output_of(0, HELPER_COMMAND("allocate_behind_slow_frees"));
}

CASE(no_option_is_named_if_none_would_help, POOL, .says = "no option is known to help") {
  CUmodule module = NULL;
  start();
  REFUSED(cuModuleLoadData(&module, SIM_IMAGE "17G"), OUT_OF_MEMORY);
}

CASE(a_refusal_on_a_card_with_room_is_not_blamed_on_the_job, POOL, .says = "does not know why") {
  start();
  CUmemoryPool capped = new_pool(CU_MEM_HANDLE_TYPE_NONE, GIB);
  REFUSED(cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, 2 * GIB, capped, NULL), OUT_OF_MEMORY);
  EQUAL(logged("gpushim run"), 0);
}

CASE(make_a_context, HELPER) { start(); }

CASE(no_room_for_a_context_is_cured_by_waiting, POOL | RESCUE,
     .env = {SHARED_CARD, "SIM_CONTEXT_MEMORY=512M"}, .talks = true) {
  struct peer holder = peer_start(WITHOUT_GPUSHIM);
  peer_take(holder, CARD - 600 * MIB);
  const char *text = explanation_of("make_a_context");
  HOLDS(text, "device 0: other processes have most likely left no room");
  HOLDS(text, "an unknown amount free of 16.0 GiB");
  follow_advice(text, "GPUSHIM_WAIT");
  pid_t job = fork();
  if (!job) exec_helper("make_a_context");
  EVENTUALLY(logged("cuDevicePrimaryCtxRetain, with no context yet"));
  peer_end(holder);
  EQUAL(wait_for(job), 0);
}

CASE(memory_that_is_not_counted_is_not_called_a_neighbours, POOL, .says = "cannot tell who holds") {
  CUmodule module = NULL;
  start();
  OK(cuModuleLoadData(&module, SIM_IMAGE "12G"));
  REFUSED(cuMemAlloc(&(CUdeviceptr){0}, 8 * GIB), OUT_OF_MEMORY);
}

CASE(a_neighbour_with_a_record_is_named, POOL, .env = {SHARED_CARD}, .talks = true) {
  peer_take(peer_start(NULL), 12 * GIB);
  EVENTUALLY(strstr(explanation_of("grow_to_half_the_card"), "other processes hold 12.0 GiB"));
}

CASE(ours_leaves_out_pages_that_have_never_been_used, POOL, .talks = true,
     .env = {"GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=1G", "GPUSHIM_SPILL=2G", "SIM_PARAMETERS=1"}) {
  start();
  allocate(2 * GIB);
  REFUSED(cuMemAlloc(&(CUdeviceptr){0}, 8 * GIB), OUT_OF_MEMORY);
  EQUAL(logged("ours:    1.0 GiB"), 1);
}

CASE(ours_includes_what_is_on_the_host, POOL, .env = {"GPUSHIM_SPILL=1G"}, .talks = true) {
  start();
  allocate(CARD + GIB);
  REFUSED(cuMemAlloc(&(CUdeviceptr){0}, GIB), OUT_OF_MEMORY);
  EQUAL(logged("ours:    16.0 GiB on the card and 1.0 GiB on the host; live in cases 17.0 GiB"), 1);
}

#define RANK_NOTE "one rank's command"

CASE(a_process_that_runs_alone_is_no_rank, POOL, .talks = true, .env = {"SLURM_NTASKS=4"},
     .each = {"RANK=0", "SLURM_PROCID=0", "PMIX_RANK=0", "WORLD_SIZE=1"}) {
  setenv("OMPI_COMM_WORLD_RANK", "1", 1);
  start();
  REFUSED(cuMemAlloc(&(CUdeviceptr){0}, CARD + GIB), OUT_OF_MEMORY);
  EQUAL(logged("cure:"), 1);
  EQUAL(logged(RANK_NOTE), 0);
}

CASE(the_first_of_several_is_a_rank, POOL, .says = RANK_NOTE, .env = {"SLURM_PROCID=0"},
     .each = {"SLURM_STEP_NUM_TASKS=2", "WORLD_SIZE=2", "PMIX_RANK=1"}) {
  start();
  REFUSED(cuMemAlloc(&(CUdeviceptr){0}, CARD + GIB), OUT_OF_MEMORY);
}

CASE(fill_the_card_and_load_a_module, HELPER) {
  CUmodule module = NULL;
  start();
  allocate(CARD - 2 * MIB);
  OK(cuModuleLoadData(&module, SIM_IMAGE "64M"));
}

CASE(a_module_that_finds_no_room_is_cured_by_spilling_blocks, POOL) {
  follow_advice(explanation_of("fill_the_card_and_load_a_module"), "GPUSHIM_SPILL");
  output_of(0, HELPER_COMMAND("fill_the_card_and_load_a_module"));
}

CASE(a_search_for_the_largest_size_is_not_a_flood, POOL, .says = "out of memory") {
  CUdeviceptr block = 0;
  start();
  allocate(8 * GIB);
  for (size_t bytes = CARD; cuMemAlloc(&block, bytes) != CUDA_SUCCESS; bytes -= 64 * MIB) continue;
  AT_MOST(logged(""), 20);
  _exit(EXIT_SUCCESS);
}

__attribute__((noinline)) static void keep_three_blocks(void) {
  CUdeviceptr block = 0;
  for (volatile int i = 0; i < 4; i++) OK(cuMemAlloc(&block, 4 * GIB));
  OK(cuMemFree(block));
}

CASE(stacks_name_the_function_that_holds_most, POOL, .env = {"GPUSHIM_STACKS=on"},
     .says = "holders: 12.0 GiB in 3 from keep_three_blocks") {
  CUdeviceptr block = 0;
  start();
  keep_three_blocks();
  REFUSED(cuMemAlloc(&block, 8 * GIB), OUT_OF_MEMORY);
}
