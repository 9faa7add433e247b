/* Replays a recorded PyTorch job through the pool, on a card that is too small for it.
 *
 *   replay PERCENT [mapped] < recording
 *
 * PERCENT is the job's peak of tensors over the card. shim/cuda/paging/record.h has the recording's
 * lines. The job adds `step` after each of its steps, and `constant ADDRESS BYTES` for each tensor
 * that it never writes again; any other counts as written by every call that names it.
 *
 * It prints the excess, and then a row for each step. */
#include "pool/base/array.h"
#include "pool/front/private.h"
#include "tests/unit/policy/timeline.h"

#include <inttypes.h>
#include <stdio.h>

/* How often a matrix product reads an operand that is in place. */
enum { REREADS = 16 };

struct line {
  enum { WORK, WAIT, STEP, TENSOR, END_TENSOR, CONSTANT, MAP, UNMAP } kind;
  struct span span;
  struct work work;
  uint64_t host_ns, device_ns;
  size_t first_word;
};

static struct {
  struct line *lines;
  struct word *words;
  size_t *works; /* their lines, by their numbers */
  size_t line_count, word_count, work_count, line_capacity, word_capacity, work_capacity;
} job;

static struct pool *pool;
static struct hash_table writes, constants; /* by a slot's number, and by an address */

static void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "replay: cannot %s\n", what);
  exit(1);
}

static uint64_t number_at(char **text) {
  uint64_t number = strtoull(*text, text, 10);
  *text += **text == ':';
  return number;
}

static struct line *add_line(struct line line) {
  require(array_reserve(&job.lines, job.line_count, &job.line_capacity, sizeof line),
          "read it all");
  job.lines[job.line_count] = line;
  return &job.lines[job.line_count++];
}

static void read_words(char *text) {
  require(job.work_count, "read words that belong to no work");
  for (struct word word = {0}; (word.address = number_at(&text));) {
    word.bytes = number_at(&text);
    word.offset = (uint32_t)number_at(&text);
    word.passes = (uint16_t)number_at(&text);
    require(array_reserve(&job.words, job.word_count, &job.word_capacity, sizeof word),
            "read it all");
    job.words[job.word_count++] = word;
    job.lines[job.works[job.work_count - 1]].work.count++;
  }
}

static void read_work(char *text) {
  require(number_at(&text) == job.work_count, "read a recording that lacks some work");
  require(array_reserve(&job.works, job.work_count, &job.work_capacity, sizeof *job.works),
          "read it all");
  job.works[job.work_count++] = job.line_count;
  struct line *line = add_line((struct line){.kind = WORK, .first_word = job.word_count});
  line->host_ns = number_at(&text);
  line->work.kind = (enum work_kind)number_at(&text);
  line->work.code = number_at(&text);
  line->work.threads = number_at(&text);
  line->work.stream.id = number_at(&text);
  read_words(text);
}

static void read_line(char *text) {
  static const char *const names[] = {
      [WAIT] = "wait",         [STEP] = "step", [TENSOR] = "tensor", [END_TENSOR] = "end-tensor",
      [CONSTANT] = "constant", [MAP] = "map",   [UNMAP] = "unmap"};
  if (!strncmp(text, "gpushim: ", strlen("gpushim: "))) text += strlen("gpushim: ");
  const char *name = strsep(&text, " \n");
  if (!text) return;
  if (!strcmp(name, "work")) read_work(text);
  if (!strcmp(name, "more")) read_words(text);
  uint64_t first = number_at(&text);
  uint64_t second = number_at(&text);
  if (!strcmp(name, "took") && first < job.work_count)
    job.lines[job.works[first]].device_ns = second;
  for (unsigned kind = WAIT; kind <= UNMAP; kind++)
    if (!strcmp(name, names[kind]))
      (void)add_line((struct line){.kind = kind, .span = {first, second}});
}

static void set(struct hash_table *table, uint64_t key, uint64_t value) {
  (void)hash_table_remove(table, key);
  require(hash_table_reserve(table), "keep a table");
  if (value) hash_table_put(table, key, (void *)(uintptr_t)value);
}

static uint64_t get(const struct hash_table *table, uint64_t key) {
  return (uintptr_t)hash_table_get(table, key);
}

static uint64_t peak_of_tensors(void) {
  uint64_t live = 0;
  uint64_t peak = 0;
  for (const struct line *line = job.lines; line < job.lines + job.line_count; line++) {
    if (line->kind == TENSOR) peak = greater(peak, live += line->span.bytes);
    if (line->kind == END_TENSOR) live -= line->span.bytes;
  }
  return peak;
}

uint64_t timeline_contents(uint64_t address, uint64_t bytes) {
  uint64_t last = 0;
  for (uint64_t at = address; at < address + bytes; at += SLOT_BYTES)
    last = greater(last, get(&writes, at / SLOT_BYTES));
  return last;
}

static void note_writes(const struct reach *reach, uint64_t number) {
  for (size_t i = 0; i < reach->operand_count; i++) {
    const struct region *region = operand_region(&reach->operands[i]);
    if (!region || get(&constants, region->span.address)) continue;
    for (uint64_t at = region->span.address; at < span_end(region->span); at += SLOT_BYTES)
      set(&writes, at / SLOT_BYTES, number);
  }
}

/* A kernel that was over too soon to read all that it reaches has read that share of it. */
static uint64_t time_in_place(const struct line *line, const struct reach *reach) {
  uint64_t bytes = 1;
  double in_place = 0;
  for (const struct hold *hold = reach->holds; hold < reach->holds + reach->hold_count; hold++) {
    bytes += hold->bytes;
    if (!movable_is_on_card(hold->page))
      in_place += (double)hold->bytes * (hold->passes > PASS ? REREADS : 1);
  }
  double share = (double)(line->device_ns * (CARD_RATE / MILLISECOND)) / (double)bytes;
  return (uint64_t)(in_place * (share < 1 ? share : 1) / (double)GIB * (double)PASS_NS);
}

static void run_work(const struct line *line) {
  struct work work = line->work;
  struct reach reach;
  work.words = job.words + line->first_word;
  if (work.stream.id) work.stream.queue = timeline_stream(work.stream.id);
  timeline_spend(line->host_ns);
  require(pool_begin_work(pool, &work, &reach) == STATUS_OK, "map a call's pages");
  if (work.stream.id) {
    note_writes(&reach, (uint64_t)(line - job.lines));
    timeline_launch(work.stream.queue, line->device_ns + time_in_place(line, &reach));
  }
  pool_end_work(pool, &reach);
}

static void map(struct span span) {
  struct page_request request = {.bytes = span.bytes, .effort = pool_first_effort(pool)};
  uint64_t handle = 0;
  int status = pool_create_stand_in(pool, &request, &handle);
  struct ladder ladder;
  ladder_start(&ladder, pool, (struct demand){.bytes = span.bytes, .spillable = true});
  while (status == STATUS_FULL && ladder_next(&ladder, &request.effort))
    status = pool_create_stand_in(pool, &request, &handle);
  require(status == STATUS_OK && pool_map_stand_in(pool, span.address, handle) == STATUS_OK &&
              pool_grant_stand_ins(pool, span, 1, (struct access){.writers = 1}) == STATUS_OK &&
              pool_release_page(pool, handle) == STATUS_OK,
          "create a page");
}

static double gib(uint64_t bytes) { return (double)bytes / (double)GIB; }
static double ms(uint64_t ns) { return (double)ns / (double)MILLISECOND; }

static void end_step(void) {
  static uint64_t began, stalled;
  const struct pager *pager = &pool->pager;
  uint64_t in_place = 0;
  PAGER_EACH (page, pager) in_place += page->page->frames[PLACE_HOST] ? movable_bytes(page) : 0;
  printf("%7.1f %7.1f %6.2f %6.2f %6.2f %6.2f %6.2f %6.2f %6" PRIu64 " %6" PRIu64 "\n",
         ms(timeline_now() - began), ms(pool_traffic(pool).stalled_ns - stalled),
         gib(timeline_totals.to_card), gib(timeline_totals.to_host), gib(timeline_totals.mapped),
         gib(timeline_totals.hashed), gib(in_place), gib(gauge_read(&pager->budget->host_held)),
         timeline_totals.rounds, pager->log.period);
  began = timeline_now();
  stalled = pool_traffic(pool).stalled_ns;
  timeline_totals = (struct timeline_totals){0};
}

static void run(const struct line *line) {
  struct span span = line->span;
  switch (line->kind) {
  case WORK:
    run_work(line);
    break;
  case WAIT:
    timeline_synchronize();
    break;
  case STEP:
    end_step();
    break;
  case TENSOR:
    require(pool_add_tensor(pool, span), "add a tensor");
    break;
  case END_TENSOR:
    pool_end_tensor(pool, span.address);
    set(&constants, span.address, 0);
    break;
  case CONSTANT:
    set(&constants, span.address, 1);
    break;
  case MAP:
    map(span);
    break;
  case UNMAP:
    require(pool_unmap_stand_ins(pool, span) == STATUS_OK, "unmap pages");
    break;
  }
}

int main(int count, char **arguments) {
  uint64_t percent = count >= 2 ? strtoull(arguments[1], NULL, 10) : 0;
  require(percent, "run without PERCENT");
  char *text = NULL;
  for (size_t length = 0; getline(&text, &length, stdin) > 0;) read_line(text);
  free(text);
  uint64_t peak = peak_of_tensors();
  uint64_t card = round_down(peak * 100 / percent, SLOT_BYTES);
  pool = pool_create(&timeline_backend, NULL,
                     (struct pool_settings){.total = 80 * GIB,
                                            .limit = UINT64_MAX,
                                            .spill = 1024 * GIB,
                                            .idle = 2000 * MILLISECOND,
                                            .drain_timeout = 30000 * MILLISECOND,
                                            .own_access = 1,
                                            .card_rate = CARD_RATE,
                                            .unmaps = count < 3,
                                            .fits = true});
  require(pool, "make a pool");
  timeline_begin(pool, card);
  printf(
      "excess %.3f GiB\n     ms  waited     in    out mapped hashed placed   host rounds period\n",
      gib(minus(peak, card)));
  for (const struct line *line = job.lines; line < job.lines + job.line_count; line++) run(line);
  return 0;
}
