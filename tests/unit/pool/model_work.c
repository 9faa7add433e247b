/* Streams and events. An event is the clock of its queue when it was recorded. */
#include "tests/unit/pool/model.h"

#include <stdlib.h>

static struct model *model_of(struct queue queue) {
  return ((struct context *)queue.context)->model;
}

void stream_launch(struct stream *stream) { stream->behind.at[stream->number]++; }

static void add_hurdle(struct stream *stream, struct stream *other, uint64_t needs) {
  if (stream->passed == stream->count) stream->passed = stream->count = 0;
  stream->hurdles =
      model_extend(stream->hurdles, stream->count, &stream->capacity, sizeof *stream->hurdles);
  stream_launch(stream);
  stream->hurdles[stream->count++] = (struct hurdle){stream_position(stream), needs, other};
}

void stream_park(struct stream *stream) {
  stream->context->model->parked = true;
  add_hurdle(stream, NULL, 1);
}

void model_unpark(struct model *model) {
  for (struct stream *stream = model->streams; model->parked && stream < model->streams + STREAMS;
       stream++)
    for (size_t i = stream->passed; i < stream->count; i++)
      if (!stream->hurdles[i].other) stream->hurdles[i].needs = 0;
  model->parked = false;
}

void stream_await(struct stream *stream, const struct clock *clock) {
  for (unsigned i = 0; i < STREAMS; i++) {
    struct stream *other = &stream->context->model->streams[i];
    if (clock->at[i] <= stream->behind.at[i]) continue;
    stream->behind.at[i] = clock->at[i];
    if (other->done < clock->at[i]) add_hurdle(stream, other, clock->at[i]);
  }
}

bool stream_run(struct stream *stream, uint64_t position) {
  while (stream->passed < stream->count && stream->hurdles[stream->passed].position <= position) {
    struct hurdle hurdle = stream->hurdles[stream->passed];
    stream->done = greater(stream->done, hurdle.position - 1);
    if (hurdle.other ? !stream_run(hurdle.other, hurdle.needs) : hurdle.needs != 0) return false;
    stream->passed++;
  }
  stream->done = greater(stream->done, position);
  return true;
}

void stream_finish(struct stream *stream) {
  if (stream_run(stream, stream_position(stream))) return;
  model_unpark(stream->context->model);
  (void)stream_run(stream, stream_position(stream));
}

void model_run(struct model *model) {
  for (unsigned i = 0; i < STREAMS; i++)
    (void)stream_run(&model->streams[i], stream_position(&model->streams[i]));
}

struct clock context_clock(const struct context *context) {
  struct clock clock = {0};
  for (unsigned i = 0; i < STREAMS; i++)
    if (context->model->streams[i].context == context)
      clock.at[i] = stream_position(&context->model->streams[i]);
  return clock;
}

void context_finish(struct context *context) {
  for (unsigned i = 0; i < STREAMS; i++)
    if (context->model->streams[i].context == context) stream_finish(&context->model->streams[i]);
}

bool model_has_retired(const struct model *model, const struct clock *clock) {
  for (unsigned i = 0; i < STREAMS; i++)
    if (model->streams[i].done < clock->at[i]) return false;
  return true;
}

int model_context_wait(void *context) {
  struct model *model = ((struct context *)context)->model;
  if (model->no_context_wait) return STATUS_DECLINED;
  if (model_refuses(model, CALL_CONTEXT_WAIT)) return MODEL_ERROR;
  context_finish(context);
  return STATUS_OK;
}

int model_event_create(struct queue queue, void **event) {
  if (model_refuses(model_of(queue), CALL_EVENT_CREATE)) return STATUS_FULL;
  struct clock *clock = reallocarray(NULL, 1, sizeof *clock);
  require(clock, "the host has memory for the model");
  *clock = (struct clock){0};
  *event = clock;
  model_of(queue)->events++;
  return STATUS_OK;
}

void model_event_destroy(struct queue queue, void *event) {
  model_of(queue)->events--;
  free(event);
}

int model_event_record(struct queue queue, void *event) {
  struct model *model = model_of(queue);
  struct clock *clock = event;
  if (!queue.stream && model->no_context_events) return STATUS_DECLINED;
  require(!queue.stream || !((struct stream *)queue.stream)->in_call,
          "no record waits behind another thread");
  if (model_refuses(model, CALL_EVENT_RECORD)) return MODEL_ERROR;
  *clock = queue.stream ? ((struct stream *)queue.stream)->behind : context_clock(queue.context);
  for (unsigned i = 0; !queue.stream && i < STREAMS; i++)
    if (model->streams[i].context == queue.context) stream_await(&model->streams[i], clock);
  return STATUS_OK;
}

int model_event_query(struct queue queue, void *event) {
  if (model_refuses(model_of(queue), CALL_EVENT_QUERY)) return MODEL_ERROR;
  return model_has_retired(model_of(queue), event) ? STATUS_OK : STATUS_BUSY;
}

int model_event_await(struct queue waiter, struct queue queue, void *event) {
  if (model_refuses(model_of(queue), CALL_EVENT_AWAIT)) return MODEL_ERROR;
  stream_await(waiter.stream, event);
  return STATUS_OK;
}

void model_sleep(void *device, uint64_t ns) {
  struct model *model = device;
  model->time += ns;
  model->slept += ns;
  for (struct stream *stream = model->streams; stream < model->streams + STREAMS; stream++) {
    uint64_t left = stream_position(stream) - stream->done;
    if (!left) continue;
    uint64_t steps = model->pace ? lesser(model->pace, left) : model_random(model, left + 1);
    (void)stream_run(stream, stream->done + steps);
  }
}
