/* Memory that the driver allocates for the program, on its way into and out of the ledger. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/frameworks/callers.h"
#include "shim/observe/watch.h"
#include "shim/rescue/rescue.h"

/* The library that called the hook. Use it in the hook's own body. */
#define CALLING_LIBRARY() library_of_caller(__builtin_return_address(0), __builtin_frame_address(0))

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
