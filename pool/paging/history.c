#include "pool/paging/history.h"

#include <string.h>

/* A move out and in costs about this many passes over a page on the host. */
enum { PASSES_FOR_A_MOVE = 3 };
enum { PASSES_OF_A_REREAD = 8, SPARSE_SHARE = 32 };

/* A product of A and B reads B once for each tile of A's rows. With few rows, as in decoding, A and
 * the result are tiny beside B. One large companion proves nothing, since it may be a workspace. */
void operands_find_reread(struct operand *operands, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint64_t least = lesser(operands[i].span.bytes / 16, 2 * MIB);
    size_t large = 0;
    for (size_t other = 0; other < count && large < 2; other++)
      large += other != i && operands[other].span.bytes >= least;
    if (large == 2) operands[i].use |= USE_REREADS;
  }
}

/* A kernel that went over so much, as the lookup of a few embeddings does not, would fill the card
 * with threads. */
void operands_find_sparse(struct operand *operands, size_t count, uint64_t threads) {
  for (size_t i = 0; threads <= 32768 && i < count; i++)
    if (operands[i].span.bytes > threads * 8 * KIB) operands[i].use |= USE_IS_SPARSE;
}

static void add_gap(struct history *history, uint64_t gap) {
  memmove(history->gaps + 1, history->gaps, sizeof history->gaps - sizeof *history->gaps);
  memmove(history->ends + 1, history->ends, sizeof history->ends - sizeof *history->ends);
  memmove(history->costs + 1, history->costs, sizeof history->costs - sizeof *history->costs);
  history->ends[0] = (uint32_t)history->last;
  history->costs[0] = history->cost;
  history->cost = 0;
  history->gaps[0] = (uint32_t)lesser(gap, UINT32_MAX);
  if (history->gap_count < GAPS) history->gap_count++;
}

bool history_note(struct history *history, uint64_t launch, unsigned use, uint64_t bytes,
                  uint64_t page_bytes, bool on_host) {
  uint64_t gap = launch - history->last;
  bool is_new = !history->last || (use & USE_IS_FIRST && 2 * bytes >= page_bytes);
  if (history->last && gap >= BURST) add_gap(history, gap);
  history->last = launch;
  if (is_new) history->renewed = launch;
  if (use & USE_IN_A_LIST && gap == 1) bytes = 0;
  if (use & USE_IS_SPARSE) bytes /= SPARSE_SHARE;
  uint64_t cost =
      use & USE_REREADS ? PASSES_OF_A_REREAD * PASS : (PASS * bytes + page_bytes / 2) / page_bytes;
  history->cost = (uint8_t)lesser(history->cost + cost, UINT8_MAX);
  if (!on_host) {
    history->passed = history->payments = 0;
    return false;
  }
  if (!history->passed || history->needed_by > history->since) {
    history->since = launch;
    history->passed = 0;
  }
  history->passed += bytes;
  /* Each payment costs a plan, so a page that stays asks ever more rarely. */
  uint64_t price = PASSES_FOR_A_MOVE * page_bytes << lesser(history->payments, PAYMENTS_MAX - 1);
  enum need need = (is_new && !history->is_cheap) || use & USE_REREADS ? NEED_NOW
                   : history->passed >= price                          ? NEED_IF_PAID
                                                                       : NEED_NONE;
  if (!need || (history->needed_by == launch && history->need > need)) return false;
  if (history->needed_by != launch && history->is_cheap && history->payments < PAYMENTS_MAX)
    history->payments++;
  history->need = (uint8_t)need;
  history->needed_by = launch;
  return true;
}

static bool are_alike(uint64_t a, uint64_t b) {
  return greater(a, b) - lesser(a, b) <= 2 + greater(a, b) / 16;
}

/* What followed when the latest gaps were last like this. With no such time, the cycle is taken to
 * be all that is known. */
static uint64_t next_gap(const struct history *history, uint64_t *cycle) {
  const uint32_t *gaps = history->gaps;
  unsigned best = history->gap_count;
  unsigned longest = 0;
  for (unsigned at = 1; at < history->gap_count; at++) {
    unsigned length = 0;
    while (at + length < history->gap_count && are_alike(gaps[length], gaps[at + length])) length++;
    if (length <= longest) continue;
    longest = length;
    best = at;
  }
  *cycle = (uint32_t)history->last - history->ends[best - 1];
  if (longest) *cycle = history->ends[0] - history->ends[best];
  return gaps[best - 1];
}

struct forecast history_forecast(const struct history *history, uint64_t now) {
  uint64_t elapsed = minus(now, history->last);
  struct forecast forecast = {.distance = elapsed};
  if (!history->gap_count || elapsed < BURST) return forecast;
  uint64_t expected = next_gap(history, &forecast.cycle);
  forecast.is_lasting = forecast.cycle && history->last - history->renewed >= forecast.cycle;
  uint64_t longer = UINT64_MAX;
  for (unsigned i = 0; i < history->gap_count; i++)
    if (history->gaps[i] > elapsed) longer = lesser(longer, history->gaps[i]);
  if (elapsed > expected && !are_alike(elapsed, expected)) expected = longer;
  forecast.is_known = expected != UINT64_MAX;
  if (forecast.is_known) forecast.distance = minus(expected, elapsed);
  return forecast;
}

unsigned history_cost(const struct history *history, uint64_t now, uint64_t cycle) {
  if (!cycle || !history->last) return COST_UNKNOWN;
  if (now - history->last > cycle + cycle / 8) return 0;
  /* A burst that is not over would be counted along with itself of a cycle ago. */
  bool is_over = now - history->last >= BURST;
  uint32_t end = is_over ? (uint32_t)history->last : history->ends[0];
  unsigned cost = is_over ? history->cost : 0;
  for (unsigned i = 0; i < history->gap_count; cost += history->costs[i++])
    if (end - history->ends[i] >= cycle - cycle / 64) return (unsigned)greater(cost, history->cost);
  return COST_UNKNOWN;
}
