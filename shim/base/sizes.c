#include "shim/base/sizes.h"

#include "pool/pool.h"

#include <inttypes.h>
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

struct time_text time_text(uint64_t ns) {
  struct time_text out = {"0 s"};
  uint64_t ms = ns / MILLISECOND + (ns % MILLISECOND != 0);
  uint64_t tenths = (ms + 50) / 100;
  if (ms >= 1000)
    (void)snprintf(out.text, sizeof out.text, "%" PRIu64 ".%" PRIu64 " s", tenths / 10,
                   tenths % 10);
  else if (ms)
    (void)snprintf(out.text, sizeof out.text, "%" PRIu64 " ms", ms);
  return out;
}
