/* What every hook that hands out or takes back memory does besides: the ledger for memory that the
 * driver allocates, the debug log and the trace. */
#pragma once

#include "shim/callers.h"
#include "shim/device.h"
#include "shim/flush/flush.h"
#include "shim/observe/trace.h"
#include "shim/options.h"

/* The library that called the hook. Use it in the hook's own body. */
#define CALLING_LIBRARY() library_of_caller(__builtin_return_address(0), __builtin_frame_address(0))

void holdings_tell_allocation(const struct device *device, enum trace_kind kind,
                              struct block_facts block);
void holdings_tell_free(const struct device *device, struct block_facts block);

static inline bool holdings_are_watched(void) {
  return trace_enabled() || options.log == LOG_LEVEL_DEBUG;
}

static inline void note_allocation(const struct device *device, enum trace_kind kind,
                                   uint64_t address, uint64_t bytes, uint8_t library) {
  if (holdings_are_watched())
    holdings_tell_allocation(
        device, kind, (struct block_facts){.address = address, .bytes = bytes, .tag = library});
}

static inline void note_free(const struct device *device, const struct block_facts *block) {
  if (holdings_are_watched()) holdings_tell_free(device, *block);
}

/* The ledger's `on_end`. Pages end only when they are both released and unmapped. */
void holding_note_end(void *device, const struct holding *holding);

/* Before the driver allocates. False if the limit forbids it. */
static inline bool holding_charge(struct device *device, uint64_t bytes) {
  return budget_charge(&device->pool.budget, lesser(bytes, device->card.total), 0);
}

/* After it, with the same bytes in `holding.charged`. Returns `result`. */
CUresult holding_enter(struct device *device, enum holding_kind kind, struct holding holding,
                       CUresult result);

/* Around the driver's free of something that may be in a ledger. */
struct departure {
  struct device *device; /* null if it is in none */
  struct holding *holding;
  enum holding_kind kind;
  uint64_t bytes;
};

struct departure holding_before_free(enum holding_kind kind, uint64_t key);
/* Returns `result`. */
CUresult holding_after_free(const struct departure *departure, CUresult result);
