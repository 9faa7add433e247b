/* Where work can use a page unseen, every page is mapped first and stays so, and a line says why.
 */
#include "tests/integration/locations.h"
#include "tests/support/harness/away.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/hooked.h"

#include <dlfcn.h>
#include <stdlib.h>

#define TOLD PAGING, "GPUSHIM_LOG=info"
#define LATER_DRIVER "SIM_DRIVER_VERSION=99000"
#define MAPPED "every page stays mapped from now on, because "
#define STILL "no page moves from now on, because "

static void expect_blind(CUdeviceptr block) {
  expect_stays_mapped(block);
  expect_bytes(block, BLOCK, MARK, NULL);
}

static void expect_still(CUdeviceptr block) {
  EQUAL(bytes_away(block), 0);
  uint64_t moved = counters().moved;
  expect_blind(block);
  EQUAL(counters().moved, moved);
}

CASE(the_option_keeps_every_page_mapped, POOL, .env = {PAGING, "GPUSHIM_PAGING=mapped"},
     .talks = true) {
  start();
  expect_blind(marked_block());
}

CASE(unreadable_parameters_are_a_blind_spot, POOL, .env = {TOLD},
     .says = MAPPED "the driver does not describe a kernel's parameters") {
  start();
  CUdeviceptr block = block_away();
  EXPECT(unsetenv("SIM_PARAMETERS") == 0);
  void *parameters[] = {NULL};
  OK(cuLaunchKernel(sim_bare_function(), 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
  expect_blind(block);
}

CASE(a_kernel_without_parameters_is_none, POOL, .env = {TOLD}, .talks = true) {
  start();
  void *parameters[] = {NULL};
  OK(cuLaunchKernel(sim_bare_function(), 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
  block_away();
  EQUAL(logged("from now on"), 0);
}

CASE(a_launch_of_the_old_kind_is_a_blind_spot, POOL, .env = {TOLD},
     .says = MAPPED "cuLaunchGrid does not show") {
  start();
  CUdeviceptr block = block_away();
  REFUSED(HOOK(cuLaunchGrid)(sim_function(), 1, 1), NOT_SUPPORTED);
  expect_blind(block);
}

CASE(managed_memory_is_a_blind_spot_on_every_card, POOL, .env = {TOLD, "SIM_DEVICES=2"},
     .says = MAPPED "the program has managed memory") {
  CUdeviceptr managed = 0;
  use_device(1);
  OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
  start();
  expect_blind(marked_block());
}

CASE(a_graph_that_cannot_be_read_is_a_blind_spot, POOL, .env = {TOLD}, .says = MAPPED "a graph",
     .each = {"GRAPH=newer", "GRAPH=launchable", "GRAPH=updatable"}) {
  CUgraph graph = NULL;
  CUgraphNode node = NULL;
  CUgraphExec executable = NULL;
  start();
  CUdeviceptr block = block_away();
  struct node_parameters parameters = {.type = setting_is("GRAPH", "newer") ? 99 : 0,
                                       .kernel.launch.function = sim_bare_function()};
  OK(cuGraphCreate(&graph, 0));
  OK(call_cuGraphAddNode_v2(&node, graph, NULL, NULL, 0, &parameters));
  if (setting_is("GRAPH", "updatable"))
    OK(cuGraphKernelNodeSetAttribute(node, (CUkernelNodeAttrID)LAUNCH_DEVICE_UPDATABLE,
                                     &(CUkernelNodeAttrValue){.cooperative = 1}));
  OK(cuGraphInstantiateWithFlags(
      &executable, graph,
      setting_is("GRAPH", "launchable") ? CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH : 0));
  OK(cuGraphLaunch(executable, NULL));
  expect_blind(block);
}

CASE(nothing_moves_beside_a_video_codec, POOL, .env = {TOLD}, .says = STILL "the video decoder",
     .each = {"LOADED=first", "LOADED=later"}) {
  bool first = setting_is("LOADED", "first");
  EXPECT(!first || dlopen("libnvcuvid.so", RTLD_NOW));
  start();
  CUdeviceptr block = first ? marked_block() : block_away();
  EXPECT(dlopen("libnvcuvid.so", RTLD_NOW));
  EQUAL(bytes_away(block), 0);
  crowd_once();
  expect_still(block);
}

static void *load_apart(const char *name) {
  if (is_sanitized()) skip("a sanitizer's runtime does not support this");
  return setting_is("BY", "dlmopen") ? dlmopen(LM_ID_NEWLM, name, RTLD_NOW)
                                     : dlopen(name, RTLD_NOW | RTLD_DEEPBIND);
}

CASE(nothing_moves_beside_a_library_that_binds_past_the_hooks, POOL, .env = {TOLD},
     .says = STILL "a library that was loaded with RTLD_DEEPBIND",
     .each = {"BY=path", "BY=name", "BY=dlmopen"}) {
  start();
  CUdeviceptr block = block_away();
  EXPECT(load_apart(setting_is("BY", "name") ? "libplugin.so" : GUEST_FOLDER "/libplugin.so"));
  expect_still(block);
}

CASE(such_a_library_is_harmless_if_it_cannot_reach_the_driver, POOL, .env = {TOLD}, .talks = true,
     .each = {"BY=path", "BY=dlmopen"}) {
  start();
  EXPECT(load_apart(GUEST_FOLDER "/libbystander.so") && !dlerror());
  EXPECT(!load_apart(GUEST_FOLDER "/libmissing.so") && dlerror());
  EXPECT(dlopen("libcuda.so.1", RTLD_NOW | RTLD_DEEPBIND));
  block_away();
  EQUAL(logged("from now on"), 0);
}

CASE(dlopen_still_searches_from_its_caller, ALWAYS) {
  if (is_sanitized()) skip("a sanitizer's runtime becomes the caller");
  void *library = dlopen("$ORIGIN/libbystander.so", RTLD_NOW);
  EXPECT(library && is_in("libbystander", dlsym(library, "bystander_answer")));
}

static void *resolve(const char *name, int version) {
  void *address = NULL;
  OK(call_cuGetProcAddress_v2(name, &address, version, 0, NULL));
  return address;
}

CASE(nothing_moves_once_an_unknown_entry_point_is_looked_up, POOL, .env = {TOLD, LATER_DRIVER},
     .says = STILL "the program has looked up a cu",
     .each = {"NAME=cuSimLaunchLater", "NAME=cuGraphUpload", "SYMBOL=cuSimLaunchLater",
              "SYMBOL=cuGraphUpload_v2"}) {
  start();
  CUdeviceptr block = block_away();
  const char *name = getenv("NAME"), *symbol = getenv("SYMBOL");
  EXPECT(symbol ? dlsym(RTLD_DEFAULT, symbol) : resolve(name, 99000));
  expect_still(block);
}

CASE(known_entry_points_of_a_later_driver_are_harmless, POOL, .env = {TOLD, LATER_DRIVER},
     .talks = true) {
  start();
  EXPECT(resolve("cuMemAlloc", 99000) && resolve("cuDeviceGetName", 99000));
  EXPECT(resolve("cuGraphUpload", NEWEST_DRIVER) && !resolve("cuNothing", 99000));
  EXPECT(dlsym(RTLD_DEFAULT, "cuDeviceGetUuid") && dlsym(RTLD_DEFAULT, "cuStreamGetId_ptsz"));
  EXPECT(!dlsym(RTLD_DEFAULT, "cuNothing") && dlerror());
  block_away();
  EQUAL(logged("from now on"), 0);
}
