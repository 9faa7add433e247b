#include "shim/frameworks/torch/tensors.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/cuda/paging/record.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/frameworks/torch/torch.h"
#include "shim/options/options.h"

#include <stdlib.h>

enum trust { TRUST_UNTRIED, TRUST_KEPT, TRUST_LOST };

static struct books {
  _Alignas(64) _Atomic enum trust trust;
  _Atomic uint64_t reserved, reports;
  uint64_t followed; /* the tensors' bytes when the script was last asked to look */
} all_books[DEVICES_MAX];

static bool record(struct pool *pool, const struct tensor_report *report) {
  KEEP_ERRNO;
  if (report->bytes)
    record_span(report->bytes > 0 ? "tensor" : "end-tensor",
                (struct span){report->address, (uint64_t)llabs(report->bytes)});
  if (report->bytes < 0) pool_end_tensor(pool, report->address);
  if (report->bytes > 0 &&
      !pool_add_tensor(pool, (struct span){report->address, (uint64_t)report->bytes}))
    return false;
  return pool_tensor_bytes(pool) == report->allocated;
}

/* The first look turns PyTorch's history on. Later ones are for a trace, and slow, so a peak must
 * be well above the last. */
static void follow(struct books *books, int device, uint64_t allocated) {
  static struct errand errand = {.function = "follow_torch"};
  if (books->followed && !*options.trace) return;
  KEEP_ERRNO;
  if (allocated > books->followed + books->followed / 16 &&
      python_send_errand(&errand, (uint64_t)device))
    books->followed = greater(allocated, 16 * MIB);
}

void torch_note_tensor(struct device *device, const struct tensor_report *report) {
  struct books *books = &all_books[device->card.ordinal];
  uint64_t reports = atomic_load_explicit(&books->reports, memory_order_relaxed);
  atomic_store_explicit(&books->reports, reports + 1, memory_order_relaxed);
  if (books->trust == TRUST_UNTRIED) books->trust = torch_has_cache() ? TRUST_KEPT : TRUST_LOST;
  if (books->trust == TRUST_LOST) return;
  atomic_store_explicit(&books->reserved, report->reserved, memory_order_relaxed);
  /* PyTorch's record of a stack for each tensor can cost a tenth of a step. */
  if (options.stacks == STACKS_ON) follow(books, device->card.ordinal, report->allocated);
  if (record(device->pool, report)) return;
  books->trust = TRUST_LOST;
  pool_forget_tensors(device->pool);
  log_line(LOG_LEVEL_INFO, "PyTorch's tensors on device %d do not add up; its cache counts as live",
           device->card.ordinal);
}

struct tensor_totals framework_tensors(const struct device *device) {
  const struct books *books = &all_books[device->card.ordinal];
  if (books->trust != TRUST_KEPT) return (struct tensor_totals){.reports = books->reports};
  return (struct tensor_totals){FRAMEWORK_TORCH, pool_tensor_bytes(device->pool), books->reserved,
                                books->reports};
}
