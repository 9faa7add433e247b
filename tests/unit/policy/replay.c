/* Replays a job's uses on a card that is too small, with the measured costs, and prints the time
 * lost in the second half beside its floor.
 *
 *   replay PERCENT STEPS < log
 *
 * The log is that of GPUSHIM_MODE=fit GPUSHIM_LOG=debug on a card with room, or only the numbers of
 * its `use` lines. PERCENT is the job's pages over the card's, and STEPS how many the log has. */
#include "pool/base/array.h"
#include "pool/base/hash_table.h"
#include "pool/policy/plan.h"

#include <inttypes.h>
#include <stdio.h>

/* In ms for a GiB: a pass in place, and a move in either direction with its remapping. */
#define PASS_MS 22.0
#define MOVE_MS 22.0
#define PAUSE_MS 0.5
enum { REREADS = 16 };

struct use {
  uint64_t launch, address, bytes, kind;
};

struct model_page {
  struct history history;
  uint64_t bytes;
  bool on_host, exists;
  uint64_t paid_at; /* launch */
};

static struct use *uses;
static size_t use_count, use_capacity;
static struct hash_table by_address;
static struct candidate *candidates;
static size_t page_count, page_capacity;
static uint64_t all_bytes, room;
static double in_place, moving, plans;

static double gib(uint64_t bytes) { return (double)bytes / (double)GIB; }

/* As PyTorch's expandable segments cut them. */
static uint64_t page_bytes(const struct use *use) { return use->bytes > MIB ? 20 * MIB : 2 * MIB; }

static struct model_page *page_at(const struct use *use, uint64_t address) {
  uint64_t key = address - address % page_bytes(use) + 1;
  struct model_page *page = hash_table_get(&by_address, key);
  if (page) return page;
  if (!(page = calloc(1, sizeof *page)) || !hash_table_reserve(&by_address) ||
      !array_reserve((void *)&candidates, page_count, &page_capacity, sizeof *candidates))
    abort();
  page->bytes = page_bytes(use);
  all_bytes += page->bytes;
  hash_table_put(&by_address, key, page);
  candidates[page_count++] = (struct candidate){.page = page, .history = &page->history};
  return page;
}

static bool each_page(const struct use *use,
                      bool (*visit)(const struct use *, struct model_page *, uint64_t)) {
  bool any = false;
  for (uint64_t at = use->address, end = at + use->bytes, next = 0; at < end; at = next) {
    next = lesser(end, at - at % page_bytes(use) + page_bytes(use));
    struct model_page *page = page_at(use, at);
    any |= visit && visit(use, page, next - at);
  }
  return any;
}

static bool note(const struct use *use, struct model_page *page, uint64_t bytes) {
  if (!page->exists) {
    page->on_host = room < page->bytes;
    room -= page->on_host ? 0 : page->bytes;
  }
  page->exists = true;
  return history_note(&page->history, use->launch, (unsigned)use->kind, bytes, page->bytes,
                      page->on_host);
}

static bool pay(const struct use *use, struct model_page *page, uint64_t bytes) {
  bool is_same_pass = use->kind & USE_IN_A_LIST && page->paid_at + 1 == use->launch;
  page->paid_at = use->launch;
  if (page->on_host && !is_same_pass)
    in_place += gib(bytes) * PASS_MS * (use->kind & USE_REREADS ? REREADS : 1);
  return false;
}

static void move(uint64_t launch) {
  for (struct candidate *each = candidates; each < candidates + page_count; each++) {
    const struct model_page *page = each->page;
    each->bytes = page->exists ? page->bytes : 0;
    each->on_host = page->on_host || !page->exists;
  }
  plans++;
  if (!plan_moves(candidates, page_count,
                  (struct situation){
                      .launch = launch, .now = launch, .room = room, .host_room = UINT64_MAX / 2}))
    return;
  uint64_t bytes[2] = {0};
  for (const struct candidate *each = candidates; each < candidates + page_count; each++) {
    if (!each->moves || !each->bytes) continue;
    ((struct model_page *)each->page)->on_host = !each->on_host;
    bytes[each->on_host] += each->bytes;
  }
  room = room + bytes[false] - bytes[true];
  moving += PAUSE_MS + gib(bytes[0] + bytes[1]) * MOVE_MS;
}

static void read_uses(void) {
  char line[256];
  while (fgets(line, sizeof line, stdin)) {
    const char *prefix = strstr(line, ": use ");
    char *text = prefix ? line + (prefix - line) + strlen(": use ") : line;
    struct use use = {0};
    uint64_t *fields[] = {&use.launch, &use.address, &use.bytes, &use.kind};
    for (size_t i = 0; i < 4; i++) *fields[i] = strtoull(text, &text, 10);
    if (!use.bytes) continue;
    if (!array_reserve((void *)&uses, use_count, &use_capacity, sizeof use)) abort();
    uses[use_count++] = use;
    (void)each_page(&use, NULL);
  }
}

int main(int count, char **arguments) {
  uint64_t percent = count == 3 ? strtoull(arguments[1], NULL, 10) : 0;
  double steps = count == 3 ? strtod(arguments[2], NULL) : 0;
  if (percent > 100) read_uses();
  if (percent <= 100 || !use_count || steps <= 0) {
    fprintf(stderr, "usage: replay PERCENT STEPS < log, with PERCENT over 100\n");
    return 2;
  }
  room = all_bytes * 100 / percent;
  double excess = gib(all_bytes - room);
  for (size_t first = 0, end = 0; first < use_count; first = end) {
    bool is_needed = false;
    for (end = first; end < use_count && uses[end].launch == uses[first].launch; end++)
      is_needed |= each_page(&uses[end], note);
    if (is_needed) move(uses[first].launch);
    for (size_t i = first; i < end; i++) (void)each_page(&uses[i], pay);
    if (first < use_count / 2) in_place = moving = plans = 0;
  }
  printf("%.2f GiB too many; a step makes %.0f plans, and loses %.0f ms to moves and %.0f in "
         "place: %.2f times the floor\n",
         excess, plans * 2 / steps, moving * 2 / steps, in_place * 2 / steps,
         (moving + in_place) * 2 / steps / (excess * PASS_MS));
  return 0;
}
