/* What every hook that hands out or takes back memory does besides: the ledger for memory that the
 * driver allocates, the debug log and the trace. */
#pragma once

#include "shim/callers.h"
#include "shim/device.h"
#include "shim/observe/trace.h"
#include "shim/options.h"
#include "shim/rescue.h"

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

/* Has the driver allocate. On success it sets the holding's key, and may correct its `bytes`. */
typedef CUresult holding_maker(const void *arguments, struct holding *holding);

/* One attempt: charges the budget, calls `make`, and then enters the holding in the ledger or
 * refunds it. Out of memory, with no call, if the limit forbids it. */
CUresult holding_try(struct device *device, enum holding_kind kind, struct holding *holding,
                     holding_maker *make, const void *arguments);

/* As many such attempts as the ladder allows. The call's size and library are the holding's. */
CUresult holding_create(struct call call, enum holding_kind kind, struct holding *holding,
                        holding_maker *make, const void *arguments);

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
