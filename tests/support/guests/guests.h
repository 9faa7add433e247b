/* The other libraries that cases load beside gpushim. */
#pragma once

#include <cuda.h>
#include <stdint.h>

/* chain.c: a preload that counts calls and passes them on through RTLD_NEXT. */
struct chain_counts {
  unsigned parent_queries, allocations;
};
const struct chain_counts *chain_counts(void);

/* plugin.c: linked to the driver. */
CUresult plugin_allocate_and_free(void);
void *plugin_look_up(void *handle, const char *name);

/* framework_runtime.c: has the name of the CUDA runtime. */
int hook_allocate(const void *next, uint64_t bytes);

/* runtime.c: carries a static copy of the CUDA runtime, as cuBLAS does. */
int runtime_free(void *pointer);
