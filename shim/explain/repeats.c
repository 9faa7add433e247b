#include "shim/explain/repeats.h"

#include "shim/base/clock.h"

#include <string.h>

#define SILENCE_MIN (30 * CLOCK_SECOND)
#define SILENCE_MAX (64 * SILENCE_MIN)

static bool same_kind(const struct failure_kind *a, const struct failure_kind *b) {
  return a->device == b->device && a->library == b->library && a->over_limit == b->over_limit &&
         a->cure == b->cure && strcmp(a->function, b->function) == 0;
}

static enum response judge_known(struct repeat *seen, uint64_t now) {
  if (now - seen->explained_at >= seen->silence) {
    seen->explained_at = now;
    seen->mentioned = false;
    if (seen->silence < SILENCE_MAX) seen->silence *= 2;
    return RESPONSE_EXPLAIN;
  }
  if (seen->mentioned) return RESPONSE_COUNT;
  seen->mentioned = true;
  return RESPONSE_MENTION;
}

enum response repeats_judge(struct repeats *repeats, const struct failure_kind *kind,
                            uint64_t now) {
  struct repeat *oldest = repeats->seen;
  for (struct repeat *seen = repeats->seen; seen < repeats->seen + REPEATS_KINDS; seen++) {
    if (!seen->silence) {
      oldest = seen;
      break;
    }
    if (same_kind(&seen->kind, kind)) return judge_known(seen, now);
    if (seen->explained_at < oldest->explained_at) oldest = seen;
  }
  /* More kinds at once than there are entries are a flood too. */
  if (oldest->silence && now - oldest->explained_at < SILENCE_MIN) return RESPONSE_COUNT;
  *oldest = (struct repeat){.kind = *kind, .explained_at = now, .silence = SILENCE_MIN};
  return RESPONSE_EXPLAIN;
}
