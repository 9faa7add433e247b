/* Whatever the figures, advice is a setting that its option accepts, or says that there is none. */
#include "shim/explain/advice.h"

#include <stdlib.h>
#include <string.h>

struct input {
  uint64_t asked, shortfall, free, held, pending, spilled, host, total, limit, spill, listed;
  uint32_t ms;
  uint8_t flags;
};

static bool is_accepted(const char *setting) {
  const char *value = strchr(setting, '=');
  if (!value) return false;
  const struct option_row *row =
      option_nearest((struct substring){setting, (size_t)(value - setting)});
  struct options parsed;
  struct option_text complaint;
  return strncmp(row->name, setting, strlen(row->name)) == 0 &&
         option_parse(row, value + 1, &parsed, &complaint);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct input in = {0};
  memcpy(&in, data, size < sizeof in ? size : sizeof in);
  /* The program chooses what it asks for. The machine's own sizes stay below 256 TiB. */
  struct failure failure = {
      .asked = in.asked,
      .shortfall = in.shortfall,
      .over_limit = in.flags & 1,
      .can_spill = in.flags & 2,
      .card = {.total = in.total >> 16, .limit = in.limit},
      .counters = {.held = in.held >> 16, .pending = in.pending, .spilled = in.spilled >> 16},
      .free = in.free >> 16,
      .host_available = in.host >> 16,
      .steps = {[STEP_DRAIN] = {.state = (enum step_state)(1 + (in.flags >> 2 & 3))},
                [STEP_WAIT] = {.state = (enum step_state)(1 + (in.flags >> 4 & 3))}},
  };
  uint64_t ns = in.ms * UINT64_C(1000000);
  struct options in_force = {.spill = {.value = in.spill}, .wait = ns, .drain_timeout = ns};
  struct nvml_processes processes = {in.flags >> 6, {{1, in.listed >> 16}, {2, in.listed >> 17}}};
  struct holders holders = find_holders(&failure, &processes, 2);
  struct advice advice = advise(&failure, &holders, &in_force);
  bool is_none = advice.cure == CURE_NONE_CANNOT_SPILL || advice.cure == CURE_NONE_HOST_FULL;
  if (holders.doubt > holders.others || holders.proven > holders.others) abort();
  if (is_none ? *advice.setting != '\0' : !is_accepted(advice.setting)) abort();
  return 0;
}
