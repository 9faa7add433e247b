/* Registered host memory.
 *
 * Tests page many GiB through gpushim's buffers, which only copies ever read. So in a program that
 * links this driver, the advice to populate memory is ignored, and a range that is registered for
 * copies just after MADV_DONTFORK keeps its bytes as extents until its context ends. */
#include "tests/support/sim/driver.h"
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ADVICE_POPULATE_WRITE = 23 };

static _Thread_local const void *last_kept_from_children;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
SIM_API int madvise(void *start, size_t bytes, int advice) {
  if (advice == MADV_DONTFORK) last_kept_from_children = start;
  return advice == ADVICE_POPULATE_WRITE ? 0 : (int)syscall(SYS_madvise, start, bytes, advice);
}

/* Tables and records are too short to matter, and would blur the tests' sums. */
static uint64_t charge_for(uint64_t size) { return size / PAGE * PAGE; }

static void withdraw(Region *region) {
  card_refund(HOST, charge_for(region->range.size));
  region_check_unused(region, NULL, "freed");
  tree_remove(&regions, &region->range);
  LIST_REMOVE(&region->owned, link);
  region_release(region);
}

static void end_with_context(void *object) {
  Region *region = object;
  Memory real = {.host = as_pointer(region->range.start)};
  for (const Node *extent = NULL;
       (extent = tree_from(region->memory->extents, extent ? extent->start + extent->size : 0));)
    memory_copy(&real, extent->start, region->memory, extent->start, extent->size);
  withdraw(region);
}

SIM_API CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
  ENTER(cuMemHostRegister);
  Context *context = NULL;
  uint64_t start = (uintptr_t)pointer;
  REQUIRE(pointer && size);
  TRY(context_usable(NULL, &context));
  TRY(capture_check_unsafe());
  const Node *next = tree_from(regions, start);
  if (tree_containing(regions, start) || (next && next->start - start < size))
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  TRY(card_charge(HOST, charge_for(size)));
  Region *region = region_new(PINNED, start, size, context->device, memory_new());
  region->on_host = region->is_registered = true;
  region->context = context->root;
  context_own(context->root, &region->owned, region, end_with_context);
  if (pointer != last_kept_from_children || flags & CU_MEMHOSTREGISTER_DEVICEMAP)
    region->memory->host = pointer;
  last_kept_from_children = NULL;
  return CUDA_SUCCESS;
}

/* Waits for the context, which is the worse case, and not measured. */
SIM_API CUresult cuMemHostUnregister(void *pointer) {
  ENTER(cuMemHostUnregister);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  TRY(capture_check_unsafe());
  TRY(context_finish(context));
  Region *region = tree_at(regions, (uintptr_t)pointer);
  if (!region || !region->is_registered) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  withdraw(region);
  return CUDA_SUCCESS;
}
