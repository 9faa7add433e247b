#include "tests/unit/pool/model.h"

#include <stdio.h>
#include <stdlib.h>

/* The model whose failures also apply to the host's allocator. */
static struct model *current;

void model_fault(const char *rule) {
  fprintf(stderr, "broken rule: %s\n", rule);
  abort();
}

void model_init(struct model *model, uint64_t card, uint64_t seed) {
  *model = (struct model){.card = card, .host = UINT64_MAX, .random = seed, .time = MILLISECOND};
  for (unsigned i = 0; i < CONTEXTS; i++) model->contexts[i].model = model;
  for (unsigned i = 0; i < STREAMS; i++)
    model->streams[i] = (struct stream){.context = &model->contexts[i % CONTEXTS], .number = i};
  model->own_context.model = model;
  model->channel.context = &model->own_context;
  current = model;
}

void model_destroy(struct model *model) {
  for (unsigned i = 0; i < STREAMS; i++) free(model->streams[i].hurdles);
  for (size_t i = 0; i < model->page_count; i++) free(model->pages[i].tenancies);
  free(model->pages);
  for (size_t i = 0; i < model->region_count; i++) free(model->regions[i].blocks);
  free(model->regions);
  free(model->leaving);
  free(model->slots);
  free(model->window_slots);
  current = NULL;
}

uint64_t model_random(struct model *model, uint64_t below) {
  uint64_t value = model->random += UINT64_C(0x9e3779b97f4a7c15);
  value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
  value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return (value ^ value >> 32) % below;
}

uint64_t model_random_size(struct model *model, uint64_t least, uint64_t most) {
  uint64_t doublings = 1;
  while (least << doublings < most) doublings++;
  uint64_t low = least << model_random(model, doublings);
  return low + model_random(model, lesser(low, most - low) + 1);
}

uint64_t model_room(const struct model *model) {
  return minus(model->card, model->foreign + model->held + model->forwarded);
}

bool model_refuses(struct model *model, enum call call) {
  model->calls[call]++;
  uint64_t number = model->attempts++;
  bool refused = (number >= model->fail_from && number < model->fail_to) ||
                 model->broken >> call & 1 ||
                 (model->fail_one_in && !model_random(model, model->fail_one_in));
  refused = refused && !(model->paused && model->has_refused);
  model->has_refused |= refused;
  model->injected += refused;
  return refused;
}

void model_stop_failing(struct model *model) {
  model->fail_to = 0;
  model->fail_one_in = model->broken = 0;
}

void *model_extend(void *array, size_t count, size_t *capacity, size_t element_bytes) {
  if (count < *capacity) return array;
  *capacity = *capacity ? 2 * *capacity : 4;
  void *larger = reallocarray(array, *capacity, element_bytes);
  require(larger, "the host has memory for the model");
  return larger;
}

/* The linker sends the pool's calls here. */
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *old, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);

static bool host_refuses(void) { return current && model_refuses(current, CALL_HOST_ALLOCATION); }

void *__wrap_calloc(size_t count, size_t bytes) {
  return host_refuses() ? NULL : __real_calloc(count, bytes);
}
void *__wrap_realloc(void *old, size_t bytes) {
  return host_refuses() ? NULL : __real_realloc(old, bytes);
}
void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
  return host_refuses() ? NULL : __real_aligned_alloc(alignment, bytes);
}

static int event_settle(struct queue queue, void *event) {
  struct model *model = ((struct context *)queue.context)->model;
  require(model_has_retired(model, event), "only a retired event is settled");
  model_reap(model);
  return STATUS_OK;
}

static bool room(void *device, uint64_t *bytes) {
  if (model_refuses(device, CALL_ROOM)) return false;
  *bytes = model_room(device);
  return true;
}

static uint64_t host_room(void *device) {
  const struct model *model = device;
  return model->host - model->spilled;
}

static void trim(void *device) {
  ((struct model *)device)->trims++;
  model_reap(device);
}

static uint64_t now(void *device) { return ((const struct model *)device)->time; }

static int begin_pause(void *device, uint64_t deadline) {
  struct model *model = device;
  if (model_refuses(model, CALL_PAUSE)) return STATUS_DECLINED;
  model_run(model);
  for (struct stream *stream = model->streams; stream < model->streams + STREAMS; stream++) {
    if (stream->done == stream_position(stream)) continue;
    model_sleep(model, minus(deadline, model->time));
    return STATUS_BUSY;
  }
  model->paused = true;
  model->has_refused = false;
  return STATUS_OK;
}

static void end_pause(void *device) { ((struct model *)device)->paused = false; }

static void block_ended(void *device, const struct block_info *info) {
  ((struct model *)device)->ended += info->bytes;
}

static bool is_idle(struct queue queue) {
  const struct stream *stream = queue.stream;
  return !model_refuses(stream->context->model, CALL_EVENT_QUERY) &&
         stream->done == stream_position(stream);
}

static bool is_in_call(void *stream) { return ((const struct stream *)stream)->in_call; }

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static int grant_as(void *device, uint64_t address, uint64_t bytes, struct access access) {
  return model_grant(device, address, bytes);
}

static int channel_open(void *device, enum channel channel, struct queue *queue) {
  struct model *model = device;
  *queue = (struct queue){&model->own_context, &model->channel};
  return STATUS_OK;
}

static int channel_wait(struct queue queue) {
  stream_finish(queue.stream);
  return STATUS_OK;
}

static bool wait_while(const atomic_uint *word, unsigned value, uint64_t deadline) {
  while (*word == value && current->time < deadline) {
    current->move(current);
    model_sleep(current, lesser(100 * MICROSECOND, deadline - current->time));
  }
  return *word != value;
}

static void paging_failed(void *device, const char *what, int status) {
  require(((struct model *)device)->injected, "paging fails only if the backend does");
}

static int mover_start(void *device) { return STATUS_OK; }
static int timer_start(struct queue queue, void **timer) { return STATUS_DECLINED; }
static void moved(void *device, uint64_t start, uint64_t end, uint64_t bytes) {}
static void paging_began(void *device) {}
static void wake(const atomic_uint *word) {}
/* NOLINTEND(misc-unused-parameters) */

const struct backend model_backend = {
    .grant_as = grant_as,
    .unreserve = model_unreserve,
    .mover_start = mover_start,
    .channel_open = channel_open,
    .channel_wait = channel_wait,
    .timer_start = timer_start,
    .moved = moved,
    .paging_began = paging_began,
    .paging_failed = paging_failed,
    .wait_while = wait_while,
    .wake = wake,
    .pause = begin_pause,
    .copy = model_copy,
    .resume = end_pause,
    .block_start = model_block_start,
    .block_ended = block_ended,
    .is_idle = is_idle,
    .is_in_call = is_in_call,
    .block_create = model_block_create,
    .block_free = model_block_free,
    .block_return = model_block_return,
    .blocks_settle = model_blocks_settle,
    .context_wait = model_context_wait,
    .reserve = model_reserve,
    .page_create = model_page_create,
    .page_release = model_page_release,
    .map = model_map,
    .grant = model_grant,
    .unmap = model_unmap,
    .event_create = model_event_create,
    .event_destroy = model_event_destroy,
    .event_record = model_event_record,
    .event_query = model_event_query,
    .event_settle = event_settle,
    .event_await = model_event_await,
    .room = room,
    .host_room = host_room,
    .trim = trim,
    .now = now,
    .sleep = model_sleep,
};
