/* Host pages come from wherever the driver can make them, and stay within the cgroup's limit. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/peer.h"

#include <stdio.h>
#include <stdlib.h>

#define OWN_PROC "PRELOAD=libgpushim.so libproc.so"
/* A driver that can only name a node. */
#define CUDA_12 "SIM_DRIVER_VERSION=12080"

static void put(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* The working folder is a cgroup of 1.5 GiB, in which the kernel never sees a byte used. */
static void enter_cgroup(void) {
  put("proc-cgroup", "0::/\n");
  put("proc-mountinfo", "30 24 0:26 / . rw - cgroup2 cgroup2 rw\n");
  put("memory.max", "1610612736\n");
}

/* Returns the bytes that the card has no room for. */
static size_t take_until_refused(void) {
  start();
  for (CUdeviceptr block = 0; try_take(&block, 64 * MIB, NULL) == CUDA_SUCCESS;) continue;
  return counters().live - counters().held;
}

CASE(host_pages_count_against_the_cgroup, POOL, .talks = true,
     .env = {OWN_PROC, "GPUSHIM_LIMIT=256M"}, .each = {"GPUSHIM_SPILL=8G", "GPUSHIM_MODE=fit"}) {
  enter_cgroup();
  BETWEEN(take_until_refused(), GIB - 64 * MIB, GIB);
}

CASE(so_do_those_of_other_ranks_until_they_end, POOL, .talks = true,
     .env = {OWN_PROC, "GPUSHIM_LIMIT=256M", "GPUSHIM_SPILL=8G"}, BOTH_STORES) {
  enter_cgroup();
  struct peer rank = peer_start(NULL);
  peer_take(rank, GIB);
  BETWEEN(take_until_refused(), 128 * MIB, 256 * MIB);
  peer_kill(rank);
  BETWEEN(take_until_refused(), GIB - 64 * MIB, GIB);
}

CASE(released_host_pages_no_longer_count, POOL, .talks = true,
     .env = {OWN_PROC, "GPUSHIM_LIMIT=256M", "GPUSHIM_SPILL=8G"}) {
  enter_cgroup();
  start();
  for (int round = 0; round < 4; round++) OK(cuMemFree(allocate(GIB)));
  EQUAL(counters().failures, 0);
}

CASE(other_nodes_serve_when_the_nearest_is_full, POOL, .talks = true,
     .env = {OWN_PROC, CUDA_12, "GPUSHIM_LIMIT=256M", "GPUSHIM_SPILL=8G", "SIM_HOST_NODES=4",
             "SIM_HOST_MEMORY=1G"}) {
  put("proc-status", "Mems_allowed_list:\t0,2-3\n");
  BETWEEN(take_until_refused(), 704 * MIB, 768 * MIB);
}

CASE(a_full_node_is_asked_again_only_after_a_release, POOL, .talks = true,
     .env = {OWN_PROC, CUDA_12, "GPUSHIM_LIMIT=2M", "GPUSHIM_SPILL=8G", "SIM_HOST_NODES=2",
             "SIM_HOST_MEMORY=1G"}) {
  put("proc-status", "Mems_allowed_list:\t0-1\n");
  start();
  allocate(2 * MIB);
  for (int round = 0; round < 2; round++) {
    sim_reset_calls();
    CUdeviceptr block = allocate(768 * MIB);
    EQUAL(sim_calls("cuMemCreate"), sim_count_objects().handles + 1);
    OK(cuMemFree(block));
  }
}

CASE(pages_on_no_named_node_serve_in_a_container, POOL, .talks = true,
     .env = {"SIM_NO_MEMPOLICY=1"}, .each = {"GPUSHIM_SPILL=4G", "GPUSHIM_MODE=fit"}) {
  start();
  use(allocate(CARD + GIB), CARD + GIB, NULL);
  AT_LEAST(sim_host_bytes(), GIB);
}

CASE(refused_host_pages_are_the_cause, POOL, .talks = true, .env = {"SIM_NO_MEMPOLICY=1", CUDA_12},
     .each = {"GPUSHIM_SPILL=4G", "GPUSHIM_MODE=fit"}) {
  EQUAL(take_until_refused(), 0);
  EQUAL(logged("on device 0: the driver refuses to make host pages"), 1);
  EQUAL(logged("device 0: the card is full, and the driver refuses to make host pages"), 1);
  EQUAL(logged("cure:    let the job call get_mempolicy"), 1);
}

CASE(host_memory_is_not_advised_where_it_is_refused, POOL | RESCUE, .says = "get_mempolicy",
     .env = {"SIM_NO_MEMPOLICY=1", CUDA_12}) {
  take_until_refused();
  EQUAL(logged("gpushim run"), 0);
}

CASE(no_host_page_is_made_unasked, POOL) {
  start();
  allocate(GIB);
  EQUAL(sim_calls("cuMemCreate"), 0);
}
