/* Replays a job through the pool on a card that is too small, with an H100's costs, and prints the
 * time lost in the second half beside its floor.
 *
 *   replay PERCENT STEPS < log
 *
 * The log is that of GPUSHIM_MODE=fit GPUSHIM_LOG=debug on a card with room, or only the numbers of
 * its `use` lines. PERCENT is the job's peak of tensors over the card, and STEPS how many it has.
 */
#include "pool/base/array.h"
#include "pool/front/private.h"

#include <stdio.h>

/* For a GiB: a pass in place, and a copy beside one in the other direction. */
#define PASS_MS 22.0
#define COPY_MS 12.0
/* For a page of PyTorch's, with the grant and the unmapping that go with it. */
#define HOST_MAP_MS 0.33
#define CARD_MAP_MS 0.085
#define PAUSE_MS 0.5
enum { REREADS = 16, WORDS_MAX = 256 };

struct use {
  uint64_t launch, address, bytes, kind;
};

static struct use *uses;
static size_t use_count, use_capacity;
static struct pool *pool;
static uint64_t card, peak;
static struct losses { double in_place, moving, pauses; } lost;

static double gib(uint64_t bytes) { return (double)bytes / (double)GIB; }

static void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "replay: cannot %s\n", what);
  exit(1);
}

/* A card that only counts. A page's handle says whether it is on the host. */

static int create(void *device, uint64_t bytes, bool on_host, uint32_t traits, uint64_t *page) {
  (void)device, (void)traits;
  *page = bytes + on_host;
  return STATUS_OK;
}

static int map(void *device, uint64_t address, uint64_t bytes, uint64_t page) {
  (void)device, (void)address;
  lost.moving += page > bytes ? HOST_MAP_MS : CARD_MAP_MS;
  return STATUS_OK;
}

static int copy(void *device, enum direction way, uint64_t to, uint64_t from, uint64_t bytes) {
  (void)device, (void)way, (void)to, (void)from;
  lost.moving += gib(bytes) * COPY_MS;
  return STATUS_OK;
}

static int pause_card(void *device, uint64_t deadline) {
  (void)device, (void)deadline;
  lost.pauses++;
  lost.moving += PAUSE_MS;
  return STATUS_OK;
}

static int reserve(void *device, uint64_t bytes, uint64_t *base) {
  (void)device, (void)bytes;
  *base = UINT64_C(1) << 40;
  return STATUS_OK;
}

static bool room(void *device, uint64_t *bytes) {
  (void)device;
  *bytes = minus(card, gauge_read(&pool->budget.held));
  return true;
}

static uint64_t now(void *device) {
  static uint64_t time;
  (void)device;
  return time += MILLISECOND;
}

// clang-format off
// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic ignored "-Wunused-parameter"
static int succeed(void *device, uint64_t page) { return STATUS_OK; }
static int succeed_on(void *device, uint64_t address, uint64_t bytes) { return STATUS_OK; }
static int grant_as(void *device, uint64_t at, uint64_t bytes, struct access how) { return STATUS_OK; }
static int copy_end(void *device, enum direction way) { return STATUS_OK; }
static uint64_t host_room(void *device) { return UINT64_MAX / 2; }
static bool never(void) { return false; }
static void resume(void *device) {}
static void unreserve(void *device, uint64_t base, uint64_t bytes) {}
static void used(void *device, uint64_t launch, uint64_t at, uint64_t bytes, unsigned use) {}
static void moved(void *device, uint64_t start, uint64_t end, uint64_t bytes) {}
// NOLINTEND(misc-unused-parameters)

static const struct backend backend = {
    .reserve = reserve, .unreserve = unreserve, .page_create = create, .page_release = succeed,
    .map = map, .grant = succeed_on, .unmap = succeed_on, .grant_as = grant_as,
    .pause = pause_card, .resume = resume, .copy_begin = copy, .copy_end = copy_end,
    .has_captured = never, .used = used, .moved = moved, .room = room, .host_room = host_room,
    .now = now};
// clang-format on

/* On pages as PyTorch's expandable segments cut them. */
static void begin_tensor(struct span tensor) {
  struct page_request request = {.bytes = tensor.bytes > MIB ? 20 * MIB : 2 * MIB,
                                 .effort = EFFORT_SPILL};
  for (uint64_t at = tensor.address - tensor.address % request.bytes, handle = 0;
       at < tensor.address + tensor.bytes; at += request.bytes) {
    if (pages_next(&pool->arena.pages, at, at + request.bytes)) continue;
    require(pool_create_stand_in(pool, &request, &handle) == STATUS_OK &&
                pool_map_stand_in(pool, at, handle) == STATUS_OK,
            "map a page");
    pool_note_access(pool, (struct span){at, request.bytes}, 1, (struct access){.writers = 1});
  }
  require(pool_add_tensor(pool, tensor), "add a tensor");
}

/* A list names a tensor in each of the launches that share the work on it. */
static bool was_just_listed(const struct use *use) {
  for (const struct use *old = use; old-- > uses && old->launch + 1 >= use->launch;)
    if (old->launch < use->launch && old->address == use->address) return true;
  return false;
}

static void pay(const struct use *use) {
  if (use->kind & USE_IS_SPARSE || (use->kind & USE_IN_A_LIST && was_just_listed(use))) return;
  struct span span = {use->address, use->bytes};
  PAGES_EACH (mapping, &pool->arena.pages, span) {
    uint64_t bytes = lesser(span.address + span.bytes, mapping_end(mapping)) -
                     greater(span.address, mapping->address);
    if (mapping->page->place == PLACE_HOST)
      lost.in_place += gib(bytes) * PASS_MS * (use->kind & USE_REREADS ? REREADS : 1);
  }
}

/* Returns the first use of the next launch. */
static const struct use *launch(const struct use *first) {
  uint64_t words[WORDS_MAX];
  size_t count = 0;
  uint64_t kinds = 0;
  const struct use *end = first;
  for (; end < uses + use_count && end->launch == first->launch && count < WORDS_MAX; end++) {
    words[count++] = end->address;
    kinds |= end->kind;
  }
  pool_before_launch(pool, &(struct launch){words, count, kinds & USE_IS_SPARSE ? 1024 : UINT32_MAX,
                                            kinds & USE_REREADS, kinds & USE_IN_A_LIST});
  for (; first < end; first++) pay(first);
  return end;
}

static void read_uses(void) {
  char line[256];
  for (uint64_t live = 0; fgets(line, sizeof line, stdin); peak = greater(peak, live)) {
    char *prefix = strstr(line, ": use ");
    char *text = prefix ? prefix + strlen(": use ") : line;
    struct use use = {0};
    uint64_t *fields[] = {&use.launch, &use.address, &use.bytes, &use.kind};
    for (size_t i = 0; i < 4; i++) *fields[i] = strtoull(text, &text, 10);
    if (!use.bytes) continue;
    require(array_reserve((void *)&uses, use_count, &use_capacity, sizeof use), "hold the log");
    uses[use_count++] = use;
    live += use.kind == TENSOR_BEGINS ? use.bytes : use.kind == TENSOR_ENDS ? -use.bytes : 0;
  }
}

int main(int count, char **arguments) {
  uint64_t percent = count == 3 ? strtoull(arguments[1], NULL, 10) : 0;
  double steps = count == 3 ? strtod(arguments[2], NULL) : 0;
  if (percent > 100) read_uses();
  if (percent <= 100 || !peak || steps <= 0) {
    fprintf(stderr, "usage: replay PERCENT STEPS < log, with PERCENT over 100\n");
    return 2;
  }
  card = peak * 100 / percent;
  pool = pool_create(
      &backend, NULL,
      (struct pool_settings){
          .total = card, .limit = UINT64_MAX, .spill = 4 * peak, .own_access = 1, .fits = true});
  require(pool, "make a pool");
  for (const struct use *use = uses; use < uses + use_count;) {
    if (use < uses + use_count / 2) lost = (struct losses){0};
    if (use->kind == TENSOR_BEGINS) begin_tensor((struct span){use->address, use->bytes});
    if (use->kind == TENSOR_ENDS) pool_end_tensor(pool, use->address);
    use = use->launch ? launch(use) : use + 1;
  }
  printf("%.2f GiB too many; a step pauses %.0f times, and loses %.0f ms to moves and %.0f in "
         "place: %.2f times the floor\n",
         gib(peak - card), lost.pauses * 2 / steps, lost.moving * 2 / steps,
         lost.in_place * 2 / steps,
         (lost.moving + lost.in_place) * 2 / steps / (gib(peak - card) * PASS_MS));
  return 0;
}
