/* What a step needs: whether that grows, and how much of it a smaller batch would shrink. */
#include "pool/paging/pager.h"

/* The least growth in a step that counts. One token's keys and values are more than this, and a
 * loss that is kept for a log is less. */
#define RISE_MIN (8 * KIB)
enum { RISES_TO_GROW = 3 };
/* A need within this part of the highest so far counts as the peak of a step. */
enum { PEAK_SHARE = 64 };
/* A census reads each region, so the next one waits at least a call for each this many regions. */
enum { REGIONS_FOR_A_CALL = 4 };
/* A job trains if a census of its last few steps found tensors like gradients for this part of its
 * need. */
enum { GRADIENTS_SHARE = 16, STEPS_REMEMBERED = 16 };
enum { SIZES_KEPT = 251, PROBES = 8 };
#define COUNTED_MIN (256 * KIB)

struct size_count {
  uint64_t bytes;
  uint32_t young, lasting;
};

/* Null if the table has no place for that size. */
static struct size_count *count_of(struct size_count *sizes, uint64_t bytes) {
  for (uint64_t probe = 0; probe < PROBES; probe++) {
    struct size_count *size = &sizes[(bytes + probe) % SIZES_KEPT];
    if (!size->bytes) size->bytes = bytes;
    if (size->bytes == bytes) return size;
  }
  return NULL;
}

struct census {
  struct size_count sizes[SIZES_KEPT];
  uint64_t regions, young_bytes;
};

static void count_regions(const struct log *log, const struct link *list, struct census *census) {
  LIST_EACH (link, list) {
    const struct region *region = OWNER(link, struct region, member);
    census->regions++;
    if (region->is_cut || region->kind == REGION_RUN || region->span.bytes < COUNTED_MIN) continue;
    bool is_young = log->now - region->born <= log->period;
    struct size_count *size = count_of(census->sizes, region->span.bytes);
    if (is_young) census->young_bytes += region->span.bytes;
    if (size) ++*(is_young ? &size->young : &size->lasting);
  }
}

/* The bytes of the regions that this step has made, less those that look like gradients, which do
 * not shrink with the batch: each of them has a lasting region of its own size. */
static uint64_t batch_bytes(const struct census *census) {
  uint64_t bytes = census->young_bytes;
  for (const struct size_count *size = census->sizes; size < census->sizes + SIZES_KEPT; size++)
    if (size->young <= size->lasting) bytes -= size->young * size->bytes;
  return bytes;
}

/* A census is taken at each step's peak. Others fall on ever different calls of the step. */
static void take_census(struct pager *pager, struct step_need *found, uint64_t need) {
  struct steps *steps = &pager->accounts.steps;
  const struct log *log = &pager->log;
  uint64_t margin = found->peak / PEAK_SHARE;
  bool is_peak = need > found->peak + margin ||
                 (need >= found->peak - margin && log->now >= steps->next_peak_census);
  if (!is_peak && log->now < steps->next_census) return;
  struct census census = {0};
  count_regions(log, &pager->regions.live, &census);
  count_regions(log, &pager->regions.freed, &census);
  uint64_t batch = batch_bytes(&census);
  /* Under a period that is too short, young data seems to last, and `other` never falls again. */
  if (log->now - log->jumped_at >= log->period)
    found->other = greater(found->other, minus(need, batch));
  if (is_peak) found->batch = batch;
  found->peak = greater(found->peak, need);
  if (gauge_read(&pager->regions.tensor_bytes) &&
      census.young_bytes - batch > need / GRADIENTS_SHARE)
    steps->gradients_at = log->now;
  *(is_peak ? &steps->next_peak_census : &steps->next_census) =
      log->now + 1 + greater(log->period * 5 / 13, census.regions / REGIONS_FOR_A_CALL);
}

/* The least of a whole period is the same wherever in the job's own step that period begins. */
static void follow_growth(struct steps *steps, const struct log *log, uint64_t bytes) {
  steps->least = lesser(steps->least, bytes);
  if (log->now - steps->began_at < log->period) return;
  steps->rises = steps->least >= steps->least_before + RISE_MIN ? steps->rises + 1 : 0;
  steps->least_before = steps->least;
  steps->least = UINT64_MAX;
  steps->began_at = log->now;
  steps->count++;
}

void steps_note_call(struct pager *pager, uint64_t need) {
  struct steps *steps = &pager->accounts.steps;
  const struct log *log = &pager->log;
  if (!log->period) return;
  /* Tensors show a growth that is too slow to fill a page in each step. */
  uint64_t tensors = gauge_read(&pager->regions.tensor_bytes);
  follow_growth(steps, log, tensors ? tensors : need);
  struct step_need *found = &steps->needs[31 - __builtin_clz((uint32_t)log->period)];
  found->calls++;
  take_census(pager, found, need);
}

bool steps_grow(const struct steps *steps) { return steps->rises >= RISES_TO_GROW; }

bool steps_train(const struct steps *steps, const struct log *log) {
  return steps->gradients_at && log->now - steps->gradients_at < STEPS_REMEMBERED * log->period;
}

struct step_need steps_need(const struct steps *steps) {
  struct step_need most = {0};
  for (int i = 0; i < PERIOD_MAGNITUDES; i++)
    if (steps->needs[i].calls > most.calls) most = steps->needs[i];
  return most;
}
