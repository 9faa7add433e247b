/* The program's pinned host memory, which kernels can read, and so follow pointers in. */
#pragma once

#include "shim/cuda/context.h"

struct pinned {
  struct span span; /* as the host or as the card names it */
  uint64_t host_address;
  bool is_registered; /* the program owns the mapping, and may have removed it already */
  struct context *context;
  uint64_t context_id;
};

/* After the driver has pinned it in the current context. False if there can be no record. */
bool pinned_add(void *start, size_t bytes, bool is_registered);
/* Before the driver unpins it. False if there is no record, which is otherwise left in `removed`.
 */
bool pinned_remove(const void *start, struct pinned *removed);

/* These two take no lock. No address is pinned that fails either test. */
struct span pinned_bounds(void);
bool pinned_may_include(uint64_t address);

/* The record around an address, or null. Its memory stays until pinned_leave. Calls do not nest. */
const struct pinned *pinned_enter(uint64_t address);
void pinned_leave(const struct pinned *pinned);
