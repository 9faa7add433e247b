#include "shim/rescue/cover.h"

#include "shim/base/log.h"
#include "shim/base/sizes.h"
#include "shim/frameworks/framework.h"
#include "shim/rescue/garbage.h"

static uint64_t held_by(struct device *device, enum framework framework) {
  uint64_t live[BLOCK_TAGS] = {0};
  pool_count_tags(device->pool, live);
  for (int id = 1; id < LIBRARIES_MAX; id++)
    if (framework_of_library((uint8_t)id) == framework) return live[id];
  return 0;
}

bool cache_has_only_own_segments(void) {
  bool any = false;
  for (struct device *device = devices(); device; device = device->next) {
    struct tensor_totals totals = framework_tensors(device);
    if (!totals.reports) continue;
    if (!totals.framework || totals.reserved > held_by(device, totals.framework)) return false;
    any = true;
  }
  return any;
}

/* PyTorch has emptied its cache since it last said what it reserves, so our own count is the newer
 * one. That includes the pages which it has already created for this tensor. */
static uint64_t unused_beside_tensors(const struct call *call) {
  struct tensor_totals totals = framework_tensors(call->device);
  uint64_t created = minus(series.asked, call->bytes);
  uint64_t held = minus(held_by(call->device, totals.framework), created);
  return minus(lesser(held, totals.reserved), totals.tensors);
}

static uint64_t unused_in_cache(struct rescue *rescue) {
  const struct call *call = &rescue->call;
  const struct requester *requester = rescue_requester(rescue);
  if (framework_tensors(call->device).framework == requester->framework)
    return unused_beside_tensors(call);
  const char *function = framework_traits(requester->framework)->unused;
  uint64_t request = call->bytes << 8 | (uint64_t)call->device->card.ordinal;
  return function ? MIB * framework_ask(requester, function, request) : 0;
}

/* The bytes that would be on the host after this request. The data fits the card exactly if they
 * are no more than the unused bytes in the framework's cache. */
static uint64_t needed_on_host(const struct call *call, uint64_t room) {
  return plus(pool_totals(call->device->pool).spilled, minus(call->bytes, room));
}

uint64_t cover_stranded(struct rescue *rescue, uint64_t room) {
  uint64_t unused = unused_in_cache(rescue);
  return needed_on_host(&rescue->call, room) <= unused ? unused : 0;
}

uint64_t cover_bytes(struct rescue *rescue, uint64_t room) {
  if (rescue_readiness(rescue) != READINESS_NONE) return 0;
  uint64_t unused = unused_in_cache(rescue);
  uint64_t needed = needed_on_host(&rescue->call, room);
  uint64_t lacking = minus(needed, unused);
  /* The driver refuses the last bytes that it counts as free, so a near fit may be none. */
  bool is_short = plus(needed, DRIVERS_MARGIN) > unused;
  rescue->garbage = is_short ? garbage_count(rescue, greater(lacking, 1)) : 0;
  return lacking <= rescue->garbage ? unused + rescue->garbage : 0;
}

void cover_finish(const struct series *covered) {
  static _Atomic unsigned said[2]; /* FRAMEWORK_BITs, for a cache and for garbage */
  const struct framework_traits *traits = framework_traits(covered->framework);
  unsigned bit = FRAMEWORK_BIT(covered->framework);
  enum log_level level =
      atomic_fetch_or(&said[covered->garbage != 0], bit) & bit ? LOG_LEVEL_INFO : LOG_LEVEL_WARN;
  int ordinal = covered->device->card.ordinal;
  struct size_text on_host = size_text(pool_totals(covered->device->pool).spilled);
  if (covered->garbage) {
    garbage_collect_soon(covered->device);
    log_line(level,
             "rescued %s on device %d: only reference cycles hold some of its tensors, so %s of "
             "slower host memory covers for them until they are collected",
             traits->name, ordinal, on_host.text);
    return;
  }
  if (traits->defragment) traits->defragment();
  log_line(level,
           "rescued %s from fragmentation on device %d: %s lay stranded in its cache, so %s of "
           "slower host memory covers for it",
           traits->name, ordinal, size_text(covered->stranded).text, on_host.text);
}
