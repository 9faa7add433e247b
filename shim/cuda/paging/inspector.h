/* A context's copy of the two kernels in kernels.ptx, which search for pointers and hash pages, and
 * a struct inspection for each channel, in host memory that the card can reach. */
#pragma once

#include "pool/backend.h"
#include "shim/driver/driver.h"

struct inspector {
  bool is_ready;
  CUfunction search, hash;
  struct inspection *records; /* never freed: a context that reuses this struct takes them over */
  CUdeviceptr records_on_card;
};

/* Both need the context current. Loading can wait for running kernels, so it is tried only once for
 * each context. inspector_launch queues the round that `records[channel]` describes. */
CUresult inspector_load(struct inspector *inspector);
CUresult inspector_launch(const struct inspector *inspector, enum channel channel, CUstream stream);
