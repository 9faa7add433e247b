#include "shim/sizes.h"

#include <stdio.h>

struct size_text size_text(uint64_t bytes) {
  struct size_text out;
  if (bytes < 1024) {
    (void)snprintf(out.text, sizeof out.text, "%u B", (unsigned)bytes);
    return out;
  }
  /* The unit is chosen after rounding, so that nothing prints as "1024.0 MiB". */
  const char *prefix = "KMGTPE";
  for (uint64_t unit = 1024;; unit *= 1024, prefix++) {
    uint64_t tenths = bytes / unit * 10 + (bytes % unit * 10 + unit / 2) / unit;
    if (tenths >= 10240) continue;
    (void)snprintf(out.text, sizeof out.text, "%u.%u %ciB", (unsigned)(tenths / 10),
                   (unsigned)(tenths % 10), *prefix);
    return out;
  }
}
