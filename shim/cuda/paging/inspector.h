/* A context's kernels for the search and the hash, and a record for each channel's rounds. */
#pragma once

#include "pool/backend.h"
#include "shim/driver/driver.h"

struct inspector {
  bool is_ready;
  CUfunction search, hash;
  struct inspection *records; /* never freed: the next context in this place takes them over */
  CUdeviceptr records_on_card;
};

/* Both need the context current. Loading can wait for running kernels, and is not repeated. */
CUresult inspector_load(struct inspector *inspector);
CUresult inspector_launch(const struct inspector *inspector, enum channel channel, CUstream stream);
