/* Records of the program's pinned host memory, in which kernels can follow pointers to pages. */
#pragma once

#include "shim/cuda/context.h"

struct pinned {
  struct span span; /* host or device addresses; if they differ, each has a record */
  uint64_t host_address;
  bool is_registered; /* by cuMemHostRegister, so the program may have unmapped it already */
  struct context *context;
  uint64_t context_id;
};

/* Call after the driver has pinned the memory in the current context. False if not recorded. */
bool pinned_add(void *start, size_t bytes, bool is_registered);
/* Call before the driver unpins the memory. Removes its record and copies it to `*removed`. False
 * if there is none. */
bool pinned_remove(const void *start, struct pinned *removed);

/* Quick filters that take no lock. An address is not pinned if it is outside pinned_bounds, or if
 * pinned_may_include is false. */
struct span pinned_bounds(void);
bool pinned_may_include(uint64_t address);

/* The record around an address, or null. If there is one, the memory cannot be freed through the
 * driver until pinned_leave. Calls must not nest. */
const struct pinned *pinned_enter(uint64_t address);
void pinned_leave(const struct pinned *pinned);
