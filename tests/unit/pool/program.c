#include "tests/unit/pool/program.h"

#include "pool/arena/private.h"

#include <inttypes.h>
#include <stdio.h>

enum { FAVOURITES = 4 };

struct program {
  struct rig *rig;
  struct tally *tally;
  unsigned streams, ordered_percent, blocks_max;
  uint64_t least, most;
  uint64_t favourites[FAVOURITES]; /* sizes that come again */
  bool parks, fails, exports, has_exported;
};

static uint64_t below(const struct program *program, uint64_t bound) {
  return model_random(&program->rig->model, bound);
}

static int any_stream(const struct program *program) {
  return (int)below(program, program->streams);
}

/* A block that is not stream-ordered is used in its own context only. */
static int stream_for(const struct program *program, const struct block *block) {
  if (block->stream != NO_STREAM && below(program, 4)) return block->stream;
  int stream = any_stream(program);
  return block->context < 0 ? stream : stream - stream % CONTEXTS + block->context;
}

/* The bins may miss a range that is less than an eighth longer than the request. */
static bool has_addresses(const struct arena *arena, uint64_t bytes) {
  uint64_t whole = round_up(bytes, SLOT_BYTES);
  for (const struct range *range = arena->ranges.zones[zone_for(bytes)].first; range;
       range = range->after)
    if (range->state == RANGE_UNMAPPED && range_bytes(range) >= whole + whole / 8) return true;
  return false;
}

/* A contended lane hands out blocks that are a little too long, which may reach another page. */
static uint64_t pinned_by_slack(struct rig *rig) {
  uint64_t bytes = 0;
  for (const struct block *block = rig->blocks; block < rig->blocks + rig->count; block++) {
    if (!rig_in_arena(block->address)) continue;
    uint64_t last = range_end(arena_block_before(&rig->pool->arena, block->address)) - 1;
    if (last / SLOT_BYTES != (block->address + block->bytes - 1) / SLOT_BYTES)
      bytes += pages_at(&rig->pool->arena.pages, last)->page->bytes;
  }
  return bytes;
}

/* After a failed seal, only the next call on an eager lane's stream can make its fence. */
static bool has_unsealed_lane(const struct arena *arena) {
  LIST_EACH (link, &arena->lanes) {
    const struct lane *lane = OWNER(link, struct lane, member);
    if (lane->eager && lane->backlog.fences.open) return true;
  }
  return false;
}

/* Only pages and blocks that are live, or behind parked work, are an excuse. */
static void judge_failure(const struct program *program, uint64_t bytes, bool ordered) {
  struct rig *rig = program->rig;
  struct model *model = &rig->model;
  const struct pool_settings *settings = pool_settings(rig->pool);
  if (model->fail_one_in || (model->injected && has_unsealed_lane(&rig->pool->arena))) return;
  if (ordered && rig->status == STATUS_DECLINED && !has_addresses(&rig->pool->arena, bytes)) {
    program->tally->declined++;
    return;
  }
  require(rig->status == STATUS_FULL, "a request fails only for lack of memory");
  model_run(model);
  model_reap(model);
  uint64_t most =
      minus(lesser(minus(model->card, model->foreign), settings->limit), model->forwarded);
  bool can_move = !model->parked && !program->has_exported;
  uint64_t pages = can_move ? model_pinned_slots(model) : model_pinned_pages(model, false);
  uint64_t room = minus(most, pages + pinned_by_slack(rig) + model_pinned_blocks(model));
  uint64_t spill_room = minus(settings->spill, model_pinned_pages(model, true));
  bool met = round_up(bytes, SLOT_BYTES) <=
             round_down(room, SLOT_BYTES) + round_down(spill_room, SLOT_BYTES);
  if (met)
    fprintf(stderr,
            "%s request for %" PRIu64 " bytes, with %" PRIu64 " to be had on the card and %" PRIu64
            " on the host\n",
            ordered ? "stream-ordered" : "plain", bytes, room, spill_room);
  require(!met, "no request fails that could have been met");
  program->tally->judged_failures++;
}

static void release(struct program *program) {
  struct rig *rig = program->rig;
  if (!rig->count) return;
  const struct block *block =
      &rig->blocks[below(program, 3) ? below(program, rig->count) : rig->count - 1];
  bool ordered = (block->context < 0) == (below(program, 16) != 0);
  int status = rig_free(rig, ordered ? stream_for(program, block) : NO_STREAM, block->address);
  require(status == STATUS_OK || rig->model.fail_one_in, "a live block can be freed");
}

static void allocate(struct program *program) {
  struct rig *rig = program->rig;
  if (rig->count >= program->blocks_max) release(program);
  uint64_t bytes = below(program, 3) ? model_random_size(&rig->model, program->least, program->most)
                                     : program->favourites[below(program, FAVOURITES)];
  if (!below(program, 256))
    bytes = 1 + below(program, rig->model.card + rig->pool->budget.settings.spill);
  int stream = below(program, 100) < program->ordered_percent ? any_stream(program) : NO_STREAM;
  rig->context = any_stream(program) % CONTEXTS;
  rig->account = !below(program, 8);
  uint64_t address = rig_allocate(rig, stream, bytes);
  program->tally->requests++;
  if (!address) {
    judge_failure(program, bytes, stream != NO_STREAM);
    release(program);
    release(program);
    return;
  }
  if (stream != NO_STREAM) rig_block(rig, address)->context = -1;
  program->tally->rescues += rig->attempts > 1;
  program->tally->compactions += step_ran(&rig->ladder.report.steps[STEP_COMPACT]);
  program->tally->spills += rig->ladder.effort == EFFORT_SPILL;
}

static void use(struct program *program) {
  struct rig *rig = program->rig;
  if (!rig->count) return;
  const struct block *block = &rig->blocks[below(program, rig->count)];
  rig_use(rig, stream_for(program, block), block->address);
}

static void progress(struct program *program) {
  struct stream *stream = &program->rig->model.streams[any_stream(program)];
  (void)stream_run(stream,
                   stream->done + below(program, stream_position(stream) - stream->done + 1));
}

static void compare_totals(struct rig *rig) {
  struct totals totals = pool_totals(rig->pool);
  uint64_t tags[BLOCK_TAGS] = {0};
  pool_count_tags(rig->pool, tags);
  require(totals.live == rig->live && tags[0] == rig->live, "the totals show what is live");
  require(totals.allocations - totals.frees >= rig->count, "each live block was counted");
  require(totals.live + totals.pending + totals.idle <= rig->model.held + rig->model.spilled,
          "live, pending and idle bytes are all held");
}

/* A fence whose seal failed may cover parked work, so a spell of failures ends with a wait. */
static void toggle_failures(struct program *program) {
  struct model *model = &program->rig->model;
  if (!model->fail_one_in) {
    model->fail_one_in = program->fails ? 2U << below(program, 6) : 0;
    return;
  }
  model_stop_failing(model);
  model_unpark(model);
  model_run(model);
}

static void rare_step(struct program *program) {
  struct rig *rig = program->rig;
  struct model *model = &rig->model;
  int stream = any_stream(program);
  switch (below(program, 16)) {
  case 0:
    if (program->parks) rig_park(rig, stream, below(program, 2));
    break;
  case 1:
    model_unpark(model);
    break;
  case 2:
    rig_synchronize(rig, stream);
    break;
  case 3:
    rig_order(rig, stream, any_stream(program));
    break;
  case 4:
    rig_idle(rig, below(program, 300 * MILLISECOND));
    break;
  case 5:
    rig_close_stream(rig, stream);
    rig->traits = (struct lane_traits){.eager = !below(program, 4), .blocking = !below(program, 4)};
    break;
  case 6:
    if (!below(program, 8)) rig_reset_context(rig, stream % CONTEXTS);
    break;
  case 7:
    model->foreign = below(program, 2) ? 0 : below(program, model_room(model) + model->foreign + 1);
    break;
  case 8:
    compare_totals(rig);
    break;
  case 9:
    toggle_failures(program);
    break;
  case 10:
    (void)pool_trim_arena(rig->pool, below(program, 2) * below(program, model->card));
    break;
  case 11:
    rig->thread = below(program, 4) ? (const void *)rig : program;
    for (int i = 0; rig->lanes[stream] && i < 100; i++)
      quick_list_note_contention(rig->lanes[stream]);
    break;
  case 12:
    if (!rig->count) break;
    uint64_t address = rig->blocks[below(program, rig->count)].address;
    if (rig_in_arena(address) && !program->exports) break;
    program->has_exported |= rig_in_arena(address);
    pool_note_export(rig->pool, address);
    break;
  case 13:
    rig->accounts[1]->threshold = below(program, 2) * below(program, model->card);
    rig->accounts[1]->may_wait = below(program, 2);
    account_reset_mark(rig->accounts[below(program, ACCOUNTS)], MARK_USED);
    break;
  case 14:
    require(arena_regrant(&rig->pool->arena) == STATUS_OK || model->fail_one_in,
            "mapped pages can be granted again");
    break;
  default:
    program->favourites[below(program, FAVOURITES)] =
        model_random_size(model, program->least, program->most);
  }
}

static struct pool_settings random_settings(struct model *dice) {
  static const uint64_t idle[] = {0, 50 * MILLISECOND, 2 * SECOND, UINT64_MAX};
  uint64_t card = model_random(dice, 16) ? model_random_size(dice, 32 * MIB, GIB) : 4 * GIB;
  struct pool_settings settings = rig_settings(round_up(card, SLOT_BYTES));
  settings.idle = idle[model_random(dice, 4)];
  settings.drain_timeout = 50 * MILLISECOND;
  if (!model_random(dice, 4)) settings.limit = card / 4 + model_random(dice, card);
  if (!model_random(dice, 4)) settings.spill = 1 + model_random(dice, card);
  return settings;
}

void program_run(uint64_t seed, bool check_every_step, struct tally *tally) {
  struct model dice = {.random = ~seed};
  struct rig *rig = rig_create(random_settings(&dice), seed);
  struct program program = {.rig = rig, .tally = tally};
  program.streams = 1 + (unsigned)below(&program, STREAMS);
  program.ordered_percent = (unsigned)lesser(100, 25 * below(&program, 7));
  program.blocks_max = 4U << below(&program, 7);
  program.most = rig->model.card >> (1 + below(&program, 8));
  program.least = greater(1, program.most >> (1 + below(&program, 24)));
  program.exports = !below(&program, 4);
  rig->sees_events = below(&program, 4);
  program.parks = below(&program, 2);
  program.fails = !below(&program, 3);
  for (int i = 0; i < FAVOURITES; i++)
    program.favourites[i] = model_random_size(&rig->model, program.least, program.most);
  rig->postpone = !below(&program, 3);
  rig->model.no_context_events = !below(&program, 8);
  rig->check_every = check_every_step ? 1 : 128;
  if (!below(&program, 2)) toggle_failures(&program);

  uint64_t steps = 256U << below(&program, 7);
  uint64_t retiring = 1 + below(&program, 12);
  for (uint64_t step = 0; step < steps; step++) {
    uint64_t choice = below(&program, 80 + retiring);
    if (choice < 32)
      allocate(&program);
    else if (choice < 60)
      release(&program);
    else if (choice < 76)
      use(&program);
    else if (choice < 80)
      rare_step(&program);
    else
      progress(&program);
  }
  tally->operations += steps;
  tally->injected += rig->model.injected;
  rig_destroy(rig);
}
