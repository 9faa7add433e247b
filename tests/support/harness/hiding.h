/* The ways in which a program gives a kernel an address without passing it as an argument. */
#pragma once

#include "tests/support/harness/program.h"

#include <stdlib.h>

enum hiding {
  HIDING_STORED,     /* by a kernel, in a short plain block */
  HIDING_UPLOADED,   /* from pageable memory, to a short stream-ordered block */
  HIDING_AT_A_HEAD,  /* by a kernel, near the start of a long block */
  HIDING_DEEP,       /* by an upload, far into a long block */
  HIDING_COPIED,     /* from one table to another, and the first is freed */
  HIDING_CHAINED,    /* the kernel is given a table that points to another */
  HIDING_PINNED,     /* in host memory from the driver */
  HIDING_REGISTERED, /* in host memory of the program's */
  HIDING_VARIABLE,   /* by an upload to a module's variable, which no argument names */
  HIDINGS
};

#define EACH_HIDING                                                                                \
  .each = {"WAY=0", "WAY=1", "WAY=2", "WAY=3", "WAY=4", "WAY=5", "WAY=6", "WAY=7", "WAY=8"}

static inline enum hiding chosen_hiding(void) {
  const char *number = getenv("WAY");
  EXPECT(number);
  return (enum hiding)strtoul(number, NULL, 10);
}

struct hidden {
  enum hiding way;
  CUdeviceptr argument; /* for a sim_work, with `hops` */
  uint64_t hops;        /* 0 if nothing is hidden */
  CUdeviceptr tables[2];
  CUdeviceptr *on_host;
};

static inline void upload_pointer(CUdeviceptr slot, CUdeviceptr pointer, CUstream stream) {
  OK(cuMemcpyHtoDAsync(slot, &pointer, sizeof pointer, stream));
}

static inline CUdeviceptr the_variable(void) {
  CUmodule module = NULL;
  CUdeviceptr variable = 0;
  OK(cuModuleLoadData(&module, "code"));
  OK(cuModuleGetGlobal(&variable, NULL, module, SIM_VARIABLE));
  return variable;
}

static inline void hide_on_the_host(struct hidden *hidden, CUdeviceptr pointer) {
  void *table = NULL;
  if (hidden->way == HIDING_PINNED)
    OK(cuMemHostAlloc(&table, KIB, CU_MEMHOSTALLOC_DEVICEMAP));
  else
    OK(cuMemHostRegister(table = calloc(1, KIB), KIB, CU_MEMHOSTREGISTER_DEVICEMAP));
  hidden->on_host = table;
  hidden->on_host[3] = pointer;
  hidden->argument = (uintptr_t)&hidden->on_host[3];
}

/* Each pointer that is hidden at the same time needs a `number` of its own, below 512. */
static inline struct hidden hide(enum hiding way, CUdeviceptr pointer, size_t number,
                                 CUstream stream) {
  struct hidden hidden = {.way = way, .hops = way == HIDING_CHAINED ? 2 : 1};
  if (way == HIDING_PINNED || way == HIDING_REGISTERED) {
    hide_on_the_host(&hidden, pointer);
    return hidden;
  }
  if (way == HIDING_VARIABLE) {
    upload_pointer(the_variable() + number * sizeof pointer, pointer, stream);
    hidden.argument = SIM_IN_VARIABLE + number * sizeof pointer;
    return hidden;
  }
  bool is_long = way == HIDING_AT_A_HEAD || way == HIDING_DEEP;
  hidden.tables[0] = allocate_at(HERE, way != HIDING_STORED, is_long ? 6 * MIB : KIB, stream);
  CUdeviceptr slot = hidden.argument = hidden.tables[0] + (way == HIDING_DEEP ? 5 * MIB : 0) + 40;
  if (way == HIDING_COPIED || way == HIDING_CHAINED)
    slot = hidden.tables[1] = allocate_on(KIB, stream);
  if (way == HIDING_UPLOADED || way == HIDING_DEEP)
    upload_pointer(slot, pointer, stream);
  else
    OK(sim_store(stream, slot, pointer));
  if (way == HIDING_CHAINED) OK(sim_store(stream, hidden.argument, slot));
  if (way == HIDING_COPIED) {
    OK(cuMemcpyDtoDAsync(hidden.argument, slot, sizeof pointer, stream));
    OK(cuMemFreeAsync(slot, stream));
    hidden.tables[1] = 0;
  }
  return hidden;
}

/* Frees the tables. Kernels on the stream may still be queued, unless the table is on the host. */
static inline void unhide(struct hidden *hidden, CUstream stream) {
  for (size_t i = 0; i < COUNT(hidden->tables); i++)
    if (hidden->tables[i]) OK(cuMemFreeAsync(hidden->tables[i], stream));
  if (hidden->on_host) OK(cuStreamSynchronize(stream));
  if (hidden->on_host && hidden->way == HIDING_PINNED) OK(cuMemFreeHost(hidden->on_host));
  if (hidden->on_host && hidden->way == HIDING_REGISTERED) {
    OK(cuMemHostUnregister(hidden->on_host));
    free(hidden->on_host);
  }
  *hidden = (struct hidden){0};
}

/* The same work, on the range that starts at the hidden pointer. */
static inline sim_work through(const struct hidden *hidden, sim_work work) {
  if (hidden->hops) work.address = hidden->argument;
  work.hops = hidden->hops;
  return work;
}
