#include "tests/unit/pool/rig.h"

#include "tests/unit/pool/check.h"

#include <stdlib.h>
#include <string.h>

enum { ATTEMPTS_MAX = 100000 };

struct pool_settings rig_settings(uint64_t card) {
  return (struct pool_settings){.total = card,
                                .limit = UINT64_MAX,
                                .own_access = 1,
                                .idle = 2 * SECOND,
                                .drain_timeout = 30 * SECOND};
}

static void move(struct model *model) { (void)pool_move(OWNER(model, struct rig, model)->pool); }

struct rig *rig_create(struct pool_settings settings, uint64_t seed) {
  struct rig *rig = reallocarray(NULL, 1, sizeof *rig);
  require(rig, "the host has memory for the model");
  memset(rig, 0, sizeof *rig);
  model_init(&rig->model, settings.total, seed);
  rig->model.move = move;
  rig->pool = pool_create(&model_backend, &rig->model, settings);
  for (int i = 0; i < CONTEXTS; i++)
    rig->caches[i] = pool_add_context_cache(rig->pool, &rig->model.contexts[i]);
  for (int i = 0; i < ACCOUNTS; i++) {
    rig->accounts[i] = pool_add_account(rig->pool, &rig->accounts[i]);
    account_allow_waits(rig->accounts[i], true);
  }
  rig->model.attempts = 0;
  rig->thread = rig;
  rig->check_every = 1;
  return rig;
}

void rig_check(struct rig *rig) {
  const char *broken = check_pool(rig->pool);
  require(!broken, broken);
}

static void after_call(struct rig *rig) {
  const struct pool *pool = rig->pool;
  uint64_t quick = 0;
  LIST_EACH (link, &pool->arena.lanes) {
    const struct lane *lane = OWNER(link, struct lane, member);
    quick += lane->quick_bytes;
    if (!lane->quick_bins) continue;
    quick -= lane->quick_bins->resized;
    LIST_EACH (age, &lane->quick_bins->ages) quick += OWNER(age, struct range, queued)->requested;
  }
  for (size_t i = 0; rig->copies != rig->model.calls[CALL_COPY] && i < rig->count; i++)
    if (rig_in_arena(rig->blocks[i].address))
      model_expect_block(&rig->model, rig->blocks[i].address, rig->blocks[i].bytes);
  rig->copies = rig->model.calls[CALL_COPY];
  require(pool->budget.held == rig->model.held + pool->ledger.live + pool->arena.pages.live,
          "held is what the driver gave");
  require(pool->budget.host_held == rig->model.spilled, "host memory is what the host gave");
  require(pool->cache.live == rig->cache_live &&
              pool->cache.live + pool->arena.live - quick == rig->live,
          "live is what the program has");
  if (++rig->calls % rig->check_every == 0) rig_check(rig);
}

struct lane *rig_lane(struct rig *rig, int stream) {
  struct stream *own = &rig->model.streams[stream];
  if (!rig->lanes[stream])
    rig->status = pool_open_lane(rig->pool, ++rig->ids, (struct queue){own->context, own},
                                 rig->traits, rig->thread, &rig->lanes[stream]);
  return rig->lanes[stream];
}

static int attempt(struct rig *rig, struct request *request, uint64_t *address) {
  require(++rig->attempts < ATTEMPTS_MAX, "the ladder ends");
  return pool_allocate(rig->pool, request, address);
}

static int climb(struct rig *rig, struct request *request, uint64_t *address) {
  rig->attempts = 0;
  rig->ladder = (struct ladder){0};
  int status = attempt(rig, request, address);
  if (status != STATUS_FULL) return status;
  struct demand demand = {
      .bytes = request->bytes, .ordered = request->lane, .spillable = true, .outer = rig->outer};
  for (ladder_start(&rig->ladder, rig->pool, demand);
       status == STATUS_FULL && ladder_next(&rig->ladder, &request->effort);)
    status = attempt(rig, request, address);
  (void)ladder_finish(&rig->ladder);
  return status;
}

/* Live and pending blocks cannot go, so the bound holds whenever anything else is there. A new
 * small block may be rounded up by an eighth. */
static void check_bound(const struct rig *rig) {
  const struct cache *cache = &rig->pool->cache;
  uint64_t bound = rig->cache_peak + rig->cache_peak / 4 + rig->model.card / 50 + SLOT_BYTES / 8;
  require(cache->held <= bound || !cache->idle, "the cache grows only within its bound");
}

uint64_t rig_allocate(struct rig *rig, int stream, uint64_t bytes) {
  struct request request = {
      .bytes = bytes, .thread = rig->thread, .tag = rig->tag, .cache = rig->caches[rig->context]};
  struct block block = {.bytes = bytes, .stream = stream, .context = rig->context};
  struct stream *user = NULL;
  if (stream != NO_STREAM) {
    if (!(request.lane = rig_lane(rig, stream))) return 0;
    request.account = rig->accounts[rig->account];
    user = &rig->model.streams[stream];
  }
  uint64_t created = rig->model.calls[CALL_BLOCK_CREATE];
  uint64_t injected = rig->model.injected;
  rig->status = climb(rig, &request, &block.address);
  if (rig->status == STATUS_OK) {
    if (rig_in_arena(block.address)) {
      model_occupy(&rig->model, block.address, bytes, user);
    } else {
      model_take_block(&rig->model.contexts[rig->context], block.address, bytes);
      rig->cache_peak = greater(rig->cache_peak, rig->cache_live += bytes);
      if (rig->attempts == 1 && created != rig->model.calls[CALL_BLOCK_CREATE] &&
          injected == rig->model.injected)
        check_bound(rig);
    }
    if (user) block.position = stream_position(user);
    rig->blocks = model_extend(rig->blocks, rig->count, &rig->capacity, sizeof block);
    rig->blocks[rig->count++] = block;
    rig->live += bytes;
  }
  after_call(rig);
  return rig->status == STATUS_OK ? block.address : 0;
}

struct block *rig_block(struct rig *rig, uint64_t address) {
  for (size_t i = rig->count; i-- > 0;)
    if (rig->blocks[i].address == address) return &rig->blocks[i];
  model_fault("the program uses live blocks only");
}

void rig_launch(struct rig *rig, int stream) {
  pool_seal(rig->pool, &rig->model.streams[stream]);
  stream_launch(&rig->model.streams[stream]);
}

void rig_park(struct rig *rig, int stream, bool known) {
  pool_seal(rig->pool, &rig->model.streams[stream]);
  if (known && rig_lane(rig, stream)) lane_note_stall(rig->lanes[stream]);
  stream_park(&rig->model.streams[stream]);
}

void rig_order(struct rig *rig, int waiter, int stream) {
  if (stream == NO_STREAM || stream == waiter) return;
  pool_seal(rig->pool, &rig->model.streams[waiter]);
  pool_seal(rig->pool, &rig->model.streams[stream]);
  stream_await(&rig->model.streams[waiter], &rig->model.streams[stream].behind);
  if (!rig->sees_events || !rig_lane(rig, stream) || !rig_lane(rig, waiter)) return;
  lane_note_record(rig->lanes[stream], &rig->lanes[stream]);
  lane_note_wait(rig->lanes[waiter], &rig->lanes[stream]);
}

void rig_use(struct rig *rig, int stream, uint64_t address) {
  struct block *block = rig_block(rig, address);
  rig_order(rig, stream, block->stream);
  rig_launch(rig, stream);
  block->stream = stream;
  block->position = stream_position(&rig->model.streams[stream]);
  block->used = true;
}

/* Without a stream, the program vouches for the block's own work only. */
static int free_from_arena(struct rig *rig, int stream, const struct block *block,
                           struct block_info *info) {
  bool has_stream = stream != NO_STREAM;
  if (!has_stream && block->stream != NO_STREAM) {
    struct stream *last = &rig->model.streams[block->stream];
    if (rig->model.parked) stream_finish(last);
    if (block->used) (void)stream_run(last, block->position);
  }
  /* The pages may go during the call, so the model must hear of the free first. */
  struct lane *lane = has_stream ? rig->lanes[stream] : NULL;
  if (!has_stream) model_vacate(&rig->model, block->address, block->bytes, NULL);
  int status = pool_free(rig->pool, &(struct free_request){.thread = rig->thread, .lane = lane},
                         block->address, info);
  if (has_stream && status == STATUS_OK)
    model_vacate(&rig->model, block->address, block->bytes, &rig->model.streams[stream]);
  require(has_stream || status == STATUS_OK, "a free without a stream cannot fail");
  return status;
}

static int free_from_cache(struct rig *rig, int stream, const struct block *block,
                           struct block_info *info) {
  struct model *model = &rig->model;
  struct stream *user = stream == NO_STREAM ? NULL : &model->streams[stream];
  uint64_t length = model_block(model, block->address)->bytes;
  struct clock before = context_clock(&model->contexts[block->context]);
  /* A context's fence makes each of its streams wait for all the others. */
  if (!user && rig->postpone) pool_seal(rig->pool, NULL);
  model_leave_block(model, block->address);
  struct free_request request = {.stream = user, .postpone = !user && rig->postpone};
  int status = pool_free(rig->pool, &request, block->address, info);
  if (status != STATUS_OK) {
    model_block(model, block->address)->live = true;
    return status;
  }
  if (user) lane_note_forwarded(rig->lanes[stream], length);
  require(user || rig->postpone || model_has_retired(model, &before), "a free waits by default");
  rig->cache_live -= block->bytes;
  return STATUS_OK;
}

static void forget(struct rig *rig, struct block *block) {
  rig->live -= block->bytes;
  *block = rig->blocks[--rig->count];
}

int rig_free(struct rig *rig, int stream, uint64_t address) {
  struct block *block = rig_block(rig, address);
  if (stream != NO_STREAM) {
    if (!rig_lane(rig, stream)) return rig->status;
    rig_order(rig, stream, block->stream);
  }
  struct block_info info = {0};
  int status = rig_in_arena(address) ? free_from_arena(rig, stream, block, &info)
                                     : free_from_cache(rig, stream, block, &info);
  if (status == STATUS_OK) {
    require(info.address == address && info.bytes == block->bytes, "a free reports its block");
    forget(rig, block);
  }
  after_call(rig);
  return status;
}

void rig_free_all(struct rig *rig) {
  while (rig->count) {
    struct block block = rig->blocks[rig->count - 1];
    int stream = rig_in_arena(block.address) ? block.stream : NO_STREAM;
    require(rig_free(rig, stream, block.address) == STATUS_OK, "a live block can be freed");
  }
}

void rig_synchronize(struct rig *rig, int stream) {
  bool surplus = pool_has_surplus(rig->pool);
  if (surplus) pool_seal(rig->pool, NULL);
  stream_finish(&rig->model.streams[stream]);
  if (surplus) pool_shed(rig->pool);
  after_call(rig);
}

void rig_close_stream(struct rig *rig, int stream) {
  struct lane *lane = rig->lanes[stream];
  if (lane && lane_close(lane, false) != STATUS_OK) {
    stream_finish(&rig->model.streams[stream]);
    require(lane_close(lane, true) == STATUS_OK, "a drained lane closes");
  }
  rig->lanes[stream] = NULL;
  after_call(rig);
}

void rig_reset_context(struct rig *rig, int context) {
  struct context *own = &rig->model.contexts[context];
  context_finish(own);
  model_reap(&rig->model);
  for (size_t i = rig->count; i-- > 0;) {
    struct block *block = &rig->blocks[i];
    struct block_info info;
    if (!rig_in_arena(block->address)) {
      if (block->context != context) continue;
      rig->cache_live -= block->bytes;
    } else {
      require(pool_describe(rig->pool, block->address + block->bytes - 1, &info) == STATUS_OK,
              "a live block is found by its last byte");
      if (info.context != own) continue;
      model_vacate(&rig->model, block->address, block->bytes, NULL);
    }
    forget(rig, block);
  }
  model_drop_blocks(own);
  pool_close_context(rig->pool, own);
  for (int stream = context; stream < STREAMS; stream += CONTEXTS) rig->lanes[stream] = NULL;
  after_call(rig);
}

void rig_idle(struct rig *rig, uint64_t ns) {
  uint64_t interval = pool_tick_interval(rig->pool->budget.settings.idle);
  for (; ns; ns -= lesser(ns, interval)) {
    rig->model.time += lesser(ns, interval);
    pool_tick(rig->pool);
    if (pool_follows_work(rig->pool)) move(&rig->model);
  }
  after_call(rig);
}

void rig_destroy(struct rig *rig) {
  struct model *model = &rig->model;
  model_stop_failing(model);
  model_unpark(model);
  model->foreign = 0;
  rig->outer = (struct outer_steps){0};
  rig->check_every = 1024;
  rig_free_all(rig);
  /* After a failed seal, only a call on an eager lane's stream can make its fence. */
  for (int stream = 0; stream < STREAMS; stream++)
    if (rig->lanes[stream] && rig->lanes[stream]->eager) (void)lane_seal(rig->lanes[stream]);
  uint64_t all = round_down(lesser(model->card, rig->pool->budget.settings.limit), SLOT_BYTES);
  for (int stream = 0; stream >= NO_STREAM; stream--) {
    model_run(model);
    require(rig_allocate(rig, stream, all), "once all is freed, all can be allocated again");
    rig_check(rig);
    rig_free_all(rig);
  }
  model_run(model);
  pool_collect(rig->pool);
  (void)pool_release(rig->pool, UINT64_MAX);
  pool_release_host_pages(rig->pool);
  rig_check(rig);
  struct totals totals = pool_totals(rig->pool);
  require(!model->held && !model->spilled && !model->windows, "in the end, everything goes back");
  require(!totals.live && !totals.pending && !totals.idle && !totals.reclaimable &&
              !totals.forwarded,
          "in the end, every total is zero");
  pool_destroy(rig->pool);
  require(!model->events, "in the end, no event is left");
  model_destroy(model);
  free(rig->blocks);
  free(rig);
}
