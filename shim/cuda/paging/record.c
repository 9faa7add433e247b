#include "shim/cuda/paging/record.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/context.h"
#include "shim/options/options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The log adds its prefix, and a word takes up to 60 characters. */
enum { FULL_LINE = LOG_LINE_MAX - 100 };

struct recorded_timer {
  uint64_t number;
  struct queue queue;
  uint64_t context_id; /* the timer has ended with the context */
  void *timer;
  struct recorded_timer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct recorded_timer *running, **last = &running; /* stopped, and not read yet */
static uint64_t work_count, last_line_end;
static _Atomic uint64_t own_ns; /* spent on the recording since last_line_end */

bool record_is_on(void) { return options.mode == MODE_FIT && log_enabled(LOG_LEVEL_DEBUG); }

static uint64_t context_id_of(struct queue queue) {
  return ((const struct context *)queue.context)->id;
}

static void write_times(bool past_busy_ones) {
  struct recorded_timer **place = &running;
  for (struct recorded_timer *timer; (timer = *place);) {
    uint64_t ns = 0;
    int status = context_id_of(timer->queue) == timer->context_id
                     ? cuda_backend.timer_read(timer->queue, timer->timer, &ns)
                     : STATUS_DECLINED;
    if (status == STATUS_BUSY) {
      if (!past_busy_ones) return;
      place = &timer->next;
      continue;
    }
    if (status == STATUS_OK)
      log_line(LOG_LEVEL_DEBUG, "took %" PRIu64 " %" PRIu64, timer->number, ns);
    *place = timer->next;
    free(timer);
  }
  last = place;
}

static void end_line(void) {
  last_line_end = clock_now();
  own_ns = 0;
}

static uint64_t write_work(const struct work *work) {
  uint64_t start = clock_now();
  SCOPED_LOCK(&lock);
  write_times(false);
  char line[LOG_LINE_MAX];
  int length = snprintf(line, sizeof line,
                        "work %" PRIu64 " %" PRIu64 " %d %" PRIu64 " %" PRIu64 " %" PRIu64,
                        work_count, last_line_end ? minus(start, last_line_end + own_ns) : 0,
                        (int)work->kind, work->code, work->threads, work->stream.id);
  for (size_t i = 0; i < work->count; i++) {
    if (length > FULL_LINE) {
      log_line(LOG_LEVEL_DEBUG, "%s", line);
      length = snprintf(line, sizeof line, "more");
    }
    const struct word *word = &work->words[i];
    length +=
        snprintf(line + length, sizeof line - (size_t)length, " %" PRIu64 ":%" PRIu64 ":%u:%u",
                 word->address, word->bytes, word->offset, word->passes);
  }
  log_line(LOG_LEVEL_DEBUG, "%s", line);
  end_line();
  return work_count++;
}

struct recorded_timer *record_work(const struct work *work) {
  uint64_t number = write_work(work);
  uint64_t start = clock_now();
  struct recorded_timer *timer = work->stream.id ? malloc(sizeof *timer) : NULL;
  if (!timer) return NULL;
  *timer = (struct recorded_timer){.number = number,
                                   .queue = work->stream.queue,
                                   .context_id = context_id_of(work->stream.queue)};
  bool started = cuda_backend.timer_start(timer->queue, &timer->timer) == STATUS_OK;
  own_ns += clock_now() - start;
  if (started) return timer;
  free(timer);
  return NULL;
}

void record_work_end(struct recorded_timer *timer) {
  uint64_t start = clock_now();
  if (cuda_backend.timer_stop(timer->queue, timer->timer) == STATUS_OK) {
    SCOPED_LOCK(&lock);
    *last = timer;
    last = &timer->next;
  } else {
    free(timer);
  }
  own_ns += clock_now() - start;
}

void record_wait(void) {
  if (!record_is_on()) return;
  SCOPED_LOCK(&lock);
  write_times(true);
  log_line(LOG_LEVEL_DEBUG, "wait");
  end_line();
}

void record_span(const char *what, struct span span) {
  if (!record_is_on()) return;
  uint64_t start = clock_now();
  log_line(LOG_LEVEL_DEBUG, "%s %" PRIu64 " %" PRIu64, what, span.address, span.bytes);
  own_ns += clock_now() - start;
}
