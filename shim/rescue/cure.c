#include "shim/rescue/cure.h"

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

uint64_t cure_stranded(struct rescue *rescue, uint64_t room) {
  const struct call *call = &rescue->call;
  const struct requester *requester = rescue_requester(rescue);
  const struct framework_traits *traits = framework_traits(requester->framework);
  if (!requester->retries) return 0;
  bool has_tensors = framework_tensors(call->device).framework == requester->framework;
  uint64_t unused = 0;
  if (has_tensors)
    unused = unused_beside_tensors(call);
  else if (traits->unused)
    unused = framework_ask(requester, traits->unused,
                           call->bytes << 8 | (uint64_t)call->device->card.ordinal) *
             MIB;
  /* The data fits the card exactly if no more has to be on the host than lies unused. */
  uint64_t on_host = plus(pool_totals(call->device->pool).spilled, minus(call->bytes, room));
  if (on_host > unused && has_tensors && call_takes_pages(call))
    rescue->garbage = garbage_count(rescue, on_host - unused);
  return on_host <= unused + rescue->garbage ? unused + rescue->garbage : 0;
}

static void report_garbage(const struct series *cured) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  log_line(atomic_flag_test_and_set(&said) ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
           "rescued PyTorch on device %d: only reference cycles hold %s of its tensors, so host "
           "memory stands in until they are collected",
           cured->device->card.ordinal, size_text(cured->garbage).text);
}

void cure_finish(const struct series *cured) {
  static _Atomic unsigned said; /* FRAMEWORK_BITs */
  if (cured->garbage) {
    report_garbage(cured);
    return;
  }
  const struct framework_traits *traits = framework_traits(cured->requester.framework);
  const char *change = traits->defragment ? traits->defragment(&cured->requester) : NULL;
  unsigned bit = FRAMEWORK_BIT(cured->requester.framework);
  log_line(atomic_fetch_or(&said, bit) & bit ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
           "rescued %s from fragmentation on device %d: %s lay stranded in its cache, so %s of "
           "slower host memory stands in%s%s",
           traits->name, cured->device->card.ordinal, size_text(cured->stranded).text,
           size_text(pool_totals(cured->device->pool).spilled).text, change ? "; " : "",
           change ? change : "");
}
