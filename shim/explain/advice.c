#include "shim/explain/advice.h"

#include "pool/pool.h"
#include "shim/base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MINUTE (60 * CLOCK_SECOND)

/* Our row has our id or, where the ids are another namespace's, is the smallest that could hold
 * what we know we have, give or take a context. */
static size_t find_own_row(const struct nvml_processes *processes, uint32_t pid, uint64_t known,
                           uint64_t context) {
  size_t row = SIZE_MAX;
  for (size_t i = 0; i < processes->count; i++) {
    const struct nvml_process *process = &processes->list[i];
    if (process->pid == pid && process->bytes >= known) return i;
    if (process->bytes && process->bytes >= known &&
        (processes->count == 1 || process->bytes - known <= context))
      row = i;
  }
  return row;
}

/* The live bytes are those at the failure, and the rest may have been read after frees. */
uint64_t counted_on_card(const struct failure *failure) {
  uint64_t live = 0;
  for (size_t id = 0; id < LIBRARIES_MAX; id++) live = plus(live, failure->live_by_library[id]);
  return greater(
      plus(failure->counters.held, failure->forwarded),
      minus(greater(live, failure->counters.live), failure->counters.spilled + failure->empty));
}

struct holders find_holders(const struct failure *failure, const struct nvml_processes *processes,
                            uint32_t pid) {
  uint64_t used = minus(failure->card.total, failure->free);
  uint64_t known = counted_on_card(failure);
  /* About the most that a context and the kernels of large libraries take. */
  uint64_t context = failure->lacks_context ? 0 : lesser(2 * GIB, failure->card.total / 8);
  bool is_listed = known || !failure->lacks_context;

  struct holders holders = {.ours = known,
                            .own_row = is_listed ? find_own_row(processes, pid, known, context)
                                                 : SIZE_MAX};
  uint64_t listed = 0;
  uint64_t largest = 0; /* of the rows that could be ours */
  for (size_t i = 0; i < processes->count; i++) {
    uint64_t bytes = processes->list[i].bytes;
    if (i == holders.own_row)
      holders.ours = bytes;
    else
      listed = plus(listed, bytes);
    if (holders.own_row == SIZE_MAX && bytes >= known) largest = greater(largest, bytes);
  }
  holders.others = minus(used, holders.ours);
  uint64_t certain = lesser(greater(failure->neighbours, listed - largest), holders.others);
  holders.doubt = lesser(context, holders.others - certain);
  bool knows_ours = holders.own_row != SIZE_MAX || failure->lacks_context;
  holders.proven = knows_ours ? holders.others - holders.doubt : certain;
  return holders;
}

static struct advice advise_time(enum cure cure, const char *name, uint64_t tried) {
  struct advice advice = {.cure = cure};
  (void)snprintf(advice.setting, sizeof advice.setting, "%s=%" PRIu64 "m", name,
                 greater(10, tried / MINUTE * 4 + 4));
  return advice;
}

/* Rounds up, to whole GiB where that adds little. */
static struct advice advise_size(enum cure cure, const char *name, uint64_t bytes) {
  struct advice advice = {.cure = cure};
  bool large = bytes >= 8 * GIB || bytes % GIB == 0;
  uint64_t unit = large ? GIB : MIB;
  (void)snprintf(advice.setting, sizeof advice.setting, "%s=%" PRIu64 "%c", name,
                 bytes / unit + (bytes % unit != 0), large ? 'G' : 'M');
  return advice;
}

/* A second card's worth or four times the need, but a quarter of the host's room stays free. */
static struct advice advise_spill(const struct failure *failure, uint64_t shortfall,
                                  const struct options *in_force) {
  if (!failure->can_spill) return (struct advice){.cure = CURE_NONE_CANNOT_SPILL};
  uint64_t allowed = amount_bytes(in_force->spill, failure->card.total);
  uint64_t spilled = failure->counters.spilled;
  /* A block may have to spill whole. */
  uint64_t need = plus(spilled, greater(shortfall, failure->asked));
  uint64_t ceiling = plus(spilled, failure->host_available / 4 * 3);
  uint64_t value = lesser(ceiling, greater(failure->card.total, 4 * lesser(need, UINT64_MAX / 4)));
  if (ceiling < plus(spilled, shortfall) || value <= allowed || allowed >= plus(need, GIB))
    return (struct advice){.cure = CURE_NONE_HOST_FULL};
  return advise_size(CURE_SPILL, "GPUSHIM_SPILL", value);
}

/* The cheapest cure comes first. */
struct advice advise(const struct failure *failure, const struct holders *holders,
                     const struct options *in_force) {
  uint64_t shortfall = greater(failure->shortfall, 1);
  if (failure->steps[STEP_DRAIN].state == STEP_TIMED_OUT && failure->counters.pending >= shortfall)
    return advise_time(CURE_DRAIN_TIMEOUT, "GPUSHIM_DRAIN_TIMEOUT", in_force->drain_timeout);

  if (in_force->flush == TOGGLE_OFF && failure->flushable >= shortfall)
    return (struct advice){.cure = CURE_FLUSH, .setting = "GPUSHIM_FLUSH=on"};

  if (failure->over_limit) {
    uint64_t available = plus(holders->ours, failure->free);
    if (failure->free >= failure->asked && available > failure->card.limit)
      return advise_size(CURE_LIMIT, "GPUSHIM_LIMIT", available);
    return advise_spill(failure, shortfall, in_force);
  }

  /* Neighbours that outlasted one wait may never leave: then spilling is the surer cure. */
  struct advice spill = advise_spill(failure, shortfall, in_force);
  bool outlasted = failure->steps[STEP_WAIT].state == STEP_TIMED_OUT;
  uint64_t others = holders->others - holders->doubt;
  /* A neighbour that holds a sliver might make room for this call, but not for the next. */
  bool crowded = others >= failure->card.total / 16 && holders->others >= shortfall;
  /* A wait that ended early had no chance: the holders were waiting too. */
  bool deadlocked = in_force->wait && failure->steps[STEP_WAIT].state == STEP_RAN;
  if (crowded && !deadlocked && !(outlasted && spill.cure == CURE_SPILL))
    return advise_time(CURE_WAIT, "GPUSHIM_WAIT", in_force->wait);
  return spill;
}

struct advice advise_fit(const char *framework) {
  /* Fit mode leaves a user's choice alone, and only this allocator of JAX's can spill. */
  const char *chosen = getenv("XLA_PYTHON_CLIENT_ALLOCATOR");
  bool is_in_the_way =
      framework && !strcmp(framework, "JAX") && chosen && strcmp(chosen, "cuda_async") != 0;
  return (struct advice){CURE_FIT, "GPUSHIM_MODE=fit",
                         is_in_the_way ? "env -u XLA_PYTHON_CLIENT_ALLOCATOR " : NULL};
}

/* Whether the free bytes exceed the request by more than page tables and rounding could explain.
 * For a call of unknown size, whether they exceed what it is likely to need. */
static bool card_has_room(const struct failure *failure) {
  return !failure->over_limit &&
         minus(failure->free, failure->asked) >= failure->card.total / (failure->asked ? 16 : 8);
}

static enum cause find_cause(const struct failure *failure, const struct holders *holders,
                             const struct options *in_force, enum cure cheapest) {
  uint64_t total = failure->card.total;
  if (card_has_room(failure)) return CAUSE_UNKNOWN;
  if (cheapest == CURE_DRAIN_TIMEOUT) return CAUSE_PENDING;
  if (cheapest == CURE_FLUSH) return CAUSE_OTHER_CACHE;
  if (failure->in_traceback >= greater(failure->shortfall, total / 64)) return CAUSE_TRACEBACK;
  if (failure->over_limit) return CAUSE_LIMIT;
  bool is_crowded =
      holders->others - holders->doubt >= total / 16 && holders->others >= failure->shortfall;
  if (is_crowded && failure->free_is_guessed) return CAUSE_NO_CONTEXT;
  if (is_crowded) return holders->proven >= total / 16 ? CAUSE_NEIGHBOUR : CAUSE_UNKNOWN_HOLDER;
  bool wants_host =
      in_force->mode == MODE_FIT || in_force->spill.value || step_ran(&failure->steps[STEP_SPILL]);
  if (wants_host && failure->host_refused) return CAUSE_HOST_REFUSED;
  if (failure->stranded) return CAUSE_FRAGMENTATION;
  if (failure->rise.bytes >= greater(failure->counters.live / 64, 1)) return CAUSE_GROWTH;
  uint64_t ceiling = amount_bytes(in_force->spill, total);
  bool is_used_up = plus(failure->counters.spilled, failure->asked) > ceiling;
  return ceiling && is_used_up && failure->can_spill ? CAUSE_CEILING : CAUSE_TOO_LARGE;
}

struct diagnosis diagnose(const struct failure *failure, const struct holders *holders,
                          const struct options *in_force) {
  struct advice cheapest = advise(failure, holders, in_force);
  struct diagnosis found = {.cause = find_cause(failure, holders, in_force, cheapest.cure),
                            .cures = {cheapest}};
  if (found.cause == CAUSE_UNKNOWN && failure->asked) return found;
  if (cheapest.cure < CURE_FIT) found.count++;

  struct advice fit = advise_fit(failure->framework);
  bool has_fit = in_force->mode == MODE_FIT && in_force->spill.is_auto && !fit.before;
  uint64_t shortfall = greater(failure->shortfall, 1);
  if (failure->can_fit && !has_fit && failure->host_available / 5 * 4 >= shortfall)
    found.cures[found.count++] = fit;

  /* JAX's default allocator would stop at its share of the card all the same. */
  bool is_jax = failure->framework && !strcmp(failure->framework, "JAX");
  struct advice spill = advise_spill(failure, shortfall, in_force);
  if (spill.cure == CURE_SPILL && !is_jax) found.cures[found.count++] = spill;
  if (!found.count && spill.cure == CURE_SPILL)
    found.cures[0] = (struct advice){.cure = CURE_NONE_HOST_FULL};
  return found;
}
