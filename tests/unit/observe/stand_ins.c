/* What the rest of the library would provide: devices 0 and 2, and a few library names. */
#include "shim/cuda/cards.h"
#include "shim/frameworks/callers.h"

bool device_describe(int ordinal, struct card *card, struct counters *counters) {
  if (ordinal != 0 && ordinal != 2) return false;
  *card = (struct card){.ordinal = ordinal,
                        .uuid = {0xab, [15] = (uint8_t)ordinal},
                        .name = "Test Card",
                        .total = UINT64_C(16) << 30};
  uint64_t next = (uint64_t)ordinal * 100;
#define X(name, unit, help) counters->name = ++next;
  COUNTERS(X)
#undef X
  return true;
}

const char *library_name(uint8_t id) {
  static const char *const names[] = {"unknown",  "PyTorch", "libcublas",          "libnccl",
                                      "libcudnn", "CuPy",    "</script>\"\\\n\xff"};
  return names[id < sizeof names / sizeof *names ? id : 0];
}
