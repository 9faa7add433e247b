/* The log's records. A page's gap comes from the operand in the same place one period earlier, so a
 * new tensor has a forecast too. */
#include "pool/paging/log.h"

#include <sys/mman.h>

/* Calls by which a use may miss its forecast. */
enum { STRAY_MIN = 16 };

/* The rings take memory only as they fill. calloc may clear them all at once. */
bool log_init(struct log *log) {
  struct rings *rings =
      mmap(NULL, sizeof *rings, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (rings == MAP_FAILED) return false;
  *log = (struct log){.rings = rings, .scale = SAME_SCALE, .now = 1, .oldest = 1};
  return true;
}

void log_destroy(struct log *log) {
  if (log->rings) (void)munmap(log->rings, sizeof *log->rings);
  *log = (struct log){0};
}

static struct logged_operand *logged(const struct log *log, uint64_t number) {
  return &log->rings->operands[number % OPERANDS_KEPT];
}

/* The operand's match in the call one period earlier: the same region, or else the one at the same
 * offset in the same kernel, or else the one at the same index. Most calls find it at the first
 * look. */
static const struct logged_operand *counterpart(const struct log *log,
                                                const struct operand *operand, size_t place) {
  if (!log->period || log->now - log->period < log->oldest) return NULL;
  const struct logged_call *then = log_call(log, log->now - log->period);
  uint64_t first = then->first_operand;
  uint64_t count = log_call(log, log->now - log->period + 1)->first_operand - first;
  bool is_same_code = then->code == log_call(log, log->now)->code;
  const struct logged_operand *found = place < count ? logged(log, first + place) : NULL;
  if (found && found->serial == operand->serial) return found;
  /* A graph has thousands of operands, which keep their order. */
  enum { NEARBY = 16 };
  for (uint64_t i = minus(place, NEARBY); i < lesser(count, place + NEARBY); i++) {
    const struct logged_operand *other = logged(log, first + i);
    if (operand->serial && other->serial == operand->serial) return other;
    if (is_same_code && other->offset == operand->offset) found = other;
  }
  return found;
}

/* The pages at an operand's two ends have other tensors on them, and so other gaps. */
static const struct touch *touch_then(const struct log *log, const struct logged_operand *then,
                                      size_t index, size_t count) {
  if (!then || !then->touch_count) return NULL;
  size_t place = index * then->touch_count / count;
  const struct touch *touch = log_touch(log, then->first_touch + place);
  if (count != then->touch_count && then->touch_count > 2)
    touch = log_touch(log, then->first_touch + lesser(greater(place, 1), then->touch_count - 2));
  return touch->page ? touch : NULL;
}

/* Copies the forecast and the plan's decisions from `then`, the touch one period earlier. Returns
 * whether the page is to go after the call. */
static bool inherit(struct log *log, struct movable *page, struct touch *touch,
                    const struct touch *then, bool is_shared) {
  uint64_t earlier = page->next;
  page->next = then && then->gap ? log->now + then->gap : NEVER;
  page->is_offered = then && then->is_offered;
  if (!then) return false;
  touch->gap = then->gap;
  touch->full_for = then->full_for;
  touch->goes = then->goes;
  touch->is_offered = then->is_offered;
  if (touch_page(then) == page || !is_shared || earlier <= log->now || earlier >= page->next)
    return then->goes;
  /* The operand lies elsewhere this time, beside a tensor that is needed sooner. */
  page->next = earlier;
  return then->goes && 2 * (earlier - log->now) >= then->gap;
}

static void add_touches(struct log *log, const struct pages *pages, struct reach *reach,
                        const struct operand *operand, const struct logged_operand *then) {
  size_t index = 0;
  PAGES_EACH (mapping, pages, operand->span) {
    struct movable *page = mapping->page->movable;
    bool is_first = page && page->last != log->now;
    struct touch *before = is_first ? log_last_touch(log, page) : NULL;
    if (before) before->gap = (uint32_t)(log->now - page->last);
    if (before && page->has_data) before->full_for = 0;
    if (is_first && !page->has_data && page->live && page->was_emptied)
      log->strays = log->strays << 1 |
                    (greater(page->next, log->now) - lesser(page->next, log->now) > STRAY_MIN);
    struct touch touch = {0};
    if (is_first) {
      struct hold *hold = &reach->holds[page->hold];
      touch = (struct touch){.page = page,
                             .serial = (uint32_t)page->serial,
                             .passes = (uint16_t)lesser(hold->passes, UINT16_MAX)};
      hold->goes = inherit(log, page, &touch, touch_then(log, then, index, operand->page_count),
                           page->live > 1);
      page->is_guessed |= operand->has_parts;
      page->last = log->now;
      page->touch = log->touch_count + 1;
    }
    *log_touch(log, log->touch_count++) = touch;
    index++;
  }
}

/* Moves `oldest` past the calls whose records have been written over. */
static void forget_overwritten(struct log *log) {
  while (log->oldest <= log->now &&
         (log->operand_count - log_call(log, log->oldest)->first_operand > OPERANDS_KEPT / 2 ||
          log->touch_count - log_call(log, log->oldest)->first_touch > TOUCHES_KEPT / 8 * 7))
    log->oldest++;
}

void log_add(struct log *log, const struct pages *pages, struct reach *reach) {
  for (size_t i = 0; i < reach->operand_count; i++) {
    const struct operand *operand = &reach->operands[i];
    uint64_t first = log->touch_count;
    add_touches(log, pages, reach, operand, counterpart(log, operand, i));
    *logged(log, log->operand_count++) = (struct logged_operand){
        operand->serial, first, (uint32_t)(log->touch_count - first), operand->offset};
    if (operand->region) operand->region->last = log->now;
    forget_overwritten(log);
  }
  log->now++;
}
