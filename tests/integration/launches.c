/* Under GPUSHIM_MODE=fit, every way to launch a kernel shows which memory it uses. */
#include "tests/support/harness/program.h"

#define FIT "GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=256M", "SIM_PARAMETERS=1", "SIM_EAGER=1"
#define BYTES (192 * MIB)
#define SHAPE sim_function(), 1024, 1, 1, 256, 1, 1, 0, NULL

__typeof__(cuLaunchKernel) launch_ptsz __asm__("cuLaunchKernel_ptsz");
__typeof__(cuLaunchKernelEx) launch_ex_ptsz __asm__("cuLaunchKernelEx_ptsz");
__typeof__(cuLaunchCooperativeKernel) cooperate_ptsz __asm__("cuLaunchCooperativeKernel_ptsz");

/* Only the second address is the block's first. */
static CUresult launch_from_a_buffer(sim_work work) {
  struct {
    sim_work work;
    CUdeviceptr second;
  } buffer = {{.address = work.address + work.bytes - MIB, .bytes = MIB}, work.address};
  size_t bytes = sizeof buffer;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  return cuLaunchKernel(SHAPE, NULL, extra);
}

static CUresult launch(sim_work work) {
  void *parameters[] = {&work};
  CUlaunchConfig shape = {1024, 1, 1, 256, 1, 1, .hStream = NULL};
  if (setting_is("BY", "buffer")) return launch_from_a_buffer(work);
  if (setting_is("BY", "ptsz")) return launch_ptsz(SHAPE, parameters, NULL);
  if (setting_is("BY", "ex")) return cuLaunchKernelEx(&shape, sim_function(), parameters, NULL);
  if (setting_is("BY", "ex_ptsz")) return launch_ex_ptsz(&shape, sim_function(), parameters, NULL);
  if (setting_is("BY", "cooperative")) return cuLaunchCooperativeKernel(SHAPE, parameters);
  return cooperate_ptsz(SHAPE, parameters);
}

static size_t on_host(CUdeviceptr block) {
  size_t bytes = 0;
  for (size_t at = 0; at < BYTES; at += 2 * MIB) bytes += sim_is_on_host(block + at) ? 2 * MIB : 0;
  return bytes;
}

CASE(any_launch_brings_its_block_to_the_card, POOL, .env = {FIT}, .says = "by spilling",
     .each = {"BY=buffer", "BY=ptsz", "BY=ex", "BY=ex_ptsz", "BY=cooperative",
              "BY=cooperative_ptsz"}) {
  start();
  CUdeviceptr old = allocate(BYTES);
  OK(sim_paint(NULL, old, BYTES, 7, 0));
  OK(sim_kernel(NULL, allocate(BYTES), BYTES));
  AT_LEAST(on_host(old), BYTES / 2);
  for (int pass = 0; pass < 8; pass++) OK(launch((sim_work){.address = old, .bytes = BYTES}));
  EQUAL(on_host(old), 0);
  expect_bytes(old, BYTES, 7, NULL);
}

/* Another kernel may get the same handle. */
CASE(parameters_are_asked_for_once_and_again_after_an_unload, POOL, .env = {FIT},
     .each = {"UNLOAD=module", "UNLOAD=library"}) {
  CUmodule module = NULL;
  CUlibrary library = NULL;
  start();
  OK(cuModuleLoadData(&module, "code"));
  OK(cuLibraryLoadData(&library, "code", NULL, NULL, 0, NULL, NULL, 0));
  CUdeviceptr block = allocate(BYTES);
  OK(sim_kernel(NULL, block, BYTES));
  uint64_t questions = sim_calls("cuFuncGetParamInfo");
  AT_LEAST(questions, 1);
  OK(sim_kernel(NULL, block, BYTES));
  EQUAL(sim_calls("cuFuncGetParamInfo"), questions);
  OK(setting_is("UNLOAD", "module") ? cuModuleUnload(module) : cuLibraryUnload(library));
  OK(sim_kernel(NULL, block, BYTES));
  EQUAL(sim_calls("cuFuncGetParamInfo"), 2 * questions);
}
