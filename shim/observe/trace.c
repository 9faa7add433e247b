/* The trace's queue has two buffers: threads fill one while the other is written to the file. Lock
 * order: `writer.lock`, then `queue.lock`. */
#include "shim/observe/trace.h"

#include "shim/base/clock.h"
#include "shim/base/nvml.h"
#include "shim/base/scope.h"
#include "shim/base/thread.h"
#include "shim/observe/trace_file.h"
#include "shim/options/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* At ten flushes a second, the queue fills only above 600,000 events a second. Below that rate, the
 * program's threads never have to write it out. */
enum { QUEUE_RECORDS = 65536 };

atomic_bool trace_is_on;

static struct {
  pthread_mutex_t lock;
  struct trace_record *records;
  size_t count;
  struct counters last_sample[DEVICES_MAX];
  struct traffic last_traffic[DEVICES_MAX];
  uint64_t last_pair[DEVICES_MAX][2][2]; /* of "framework" and "card"; inverted, so zero is none */
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
  pthread_mutex_t lock;
  bool was_opened;
  atomic_bool has_thread;
  struct trace_record *buffers; /* both */
  struct trace_record *records;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A rare event on its way to the queue. */
struct event {
  struct json json;
  char text[1024];
};

/* Unlike trace_enabled, this orders the caller after trace_open. */
static bool is_traced(int device) {
  return atomic_load_explicit(&trace_is_on, memory_order_acquire) && device >= 0 &&
         device < DEVICES_MAX;
}

/* Holds the writer's lock. */
static void write_queue(void) {
  if (!trace_enabled()) return;
  pthread_mutex_lock(&queue.lock);
  struct trace_record *full = queue.records;
  size_t count = queue.count;
  if (count) {
    queue.records = writer.records;
    queue.count = 0;
    writer.records = full;
  }
  pthread_mutex_unlock(&queue.lock);
  if (!trace_file_write(full, count)) atomic_store(&trace_is_on, false);
}

void trace_flush(void) {
  if (!trace_enabled()) return;
  SCOPED_LOCK(&writer.lock);
  write_queue();
}

void trace_tick(void) {
  if (!writer.has_thread) trace_flush();
}

static void *flush_until_closed(void *unused) {
  for (; trace_enabled(); clock_sleep(CLOCK_SECOND / 10)) trace_flush();
  return unused;
}

/* Returns `count` records with the queue locked, or null if tracing has ended. */
static inline struct trace_record *reserve(size_t count) {
  pthread_mutex_lock(&queue.lock);
  while (queue.count + count > QUEUE_RECORDS) {
    pthread_mutex_unlock(&queue.lock);
    trace_flush();
    if (!trace_enabled()) return NULL;
    pthread_mutex_lock(&queue.lock);
  }
  queue.count += count;
  return &queue.records[queue.count - count];
}

static inline void add_block_event(enum record_type type, int device, uint64_t address,
                                   uint64_t bytes, enum trace_kind kind, uint8_t library) {
  if (!is_traced(device)) return;
  uint64_t now = clock_now();
  struct trace_record *record = reserve(1);
  if (!record) return;
  *record = (struct trace_record){now,           address, bytes, (uint8_t)type, (uint8_t)device,
                                  (uint8_t)kind, library};
  pthread_mutex_unlock(&queue.lock);
}

void trace_allocate(int device, uint64_t address, uint64_t bytes, enum trace_kind kind,
                    uint8_t library) {
  add_block_event(RECORD_ALLOCATE, device, address, bytes, kind, library);
}

void trace_free(int device, uint64_t address, uint64_t bytes, uint8_t library) {
  add_block_event(RECORD_FREE, device, address, bytes, TRACE_PLAIN, library);
}

static struct json *begin(struct event *event, const char *name, const char *phase, int device,
                          uint64_t ns) {
  event->json = (struct json){.buffer = event->text, .size = sizeof event->text};
  trace_begin_event(&event->json, name, phase, device, ns);
  return &event->json;
}

/* Closes "args" and the event. */
static void submit(struct event *event) {
  json_object_end(&event->json);
  json_object_end(&event->json);
  if (json_finish(&event->json) != 0) return;
  size_t length = event->json.length;
  struct trace_record *records = reserve(1 + records_for_text(length));
  if (!records) return;
  records[0] = (struct trace_record){.type = RECORD_TEXT, .bytes = length};
  memcpy(&records[1], event->json.buffer, length);
  pthread_mutex_unlock(&queue.lock);
}

struct track_name {
  char text[16];
};

static struct track_name track_name(int device) {
  struct track_name name;
  (void)snprintf(name.text, sizeof name.text, "GPU %d", device);
  return name;
}

static void name_track(const char *event_name, int device, const char *name) {
  struct event event;
  struct json *json = begin(&event, event_name, "M", device, 0);
  json_object(json, "args");
  json_string(json, "name", name);
  submit(&event);
}

void trace_device(const struct card *card) {
  if (!is_traced(card->ordinal)) return;
  name_track("thread_name", card->ordinal, track_name(card->ordinal).text);
  struct event event;
  struct json *json = begin(&event, "device", "i", card->ordinal, clock_now());
  json_object(json, "args");
  json_string(json, "name", card->name);
  json_string(json, "uuid", uuid_text(card->uuid).text);
  json_number(json, "total", card->total);
  json_number(json, "limit", card->limit);
  submit(&event);
}

static bool is_new_sample(int device, const struct counters *counters) {
  SCOPED_LOCK(&queue.lock);
  bool is_new = counters_differ(queue.last_sample[device], counters);
  queue.last_sample[device] = *counters;
  return is_new;
}

static void add_sample(int device, const struct counters *counters) {
  struct event event;
  struct json *json = begin(&event, track_name(device).text, "C", device, clock_now());
  json_object(json, "args");
  json_counters(json, counters);
  submit(&event);
}

void trace_counters(int device, const struct counters *counters) {
  if (is_traced(device) && is_new_sample(device, counters)) add_sample(device, counters);
}

static bool is_new_traffic(int device, const struct traffic *traffic) {
  SCOPED_LOCK(&queue.lock);
  bool is_new = memcmp(&queue.last_traffic[device], traffic, sizeof *traffic) != 0;
  queue.last_traffic[device] = *traffic;
  return is_new;
}

void trace_paging(int device, const struct traffic *traffic) {
  if (!is_traced(device) || !is_new_traffic(device, traffic)) return;
  struct event event;
  struct json *json = begin(&event, "paging", "C", device, clock_now());
  json_object(json, "args");
  json_number(json, "on_card", traffic->on_card);
  json_number(json, "away", traffic->away);
  json_number(json, "in_place", traffic->in_place);
  json_number(json, "to_card", traffic->to_card);
  json_number(json, "to_host", traffic->to_host);
  json_number(json, "stalled_ns", traffic->stalled_ns);
  json_number(json, "in_place_ns", traffic->in_place_ns);
  json_number(json, "steps", traffic->steps);
  submit(&event);
}

void trace_step(int device, const char *step, uint64_t start_ns, uint64_t end_ns,
                uint64_t recovered) {
  if (!is_traced(device)) return;
  struct event event;
  struct json *json = begin(&event, step, "X", device, start_ns);
  json_thousandths(json, "dur", end_ns > start_ns ? end_ns - start_ns : 0);
  json_object(json, "args");
  json_number(json, "recovered", recovered);
  submit(&event);
}

/* Released readers expect "recovered" in every event that has a duration. */
void trace_pause(int device, uint64_t start_ns, uint64_t end_ns, uint64_t bytes) {
  if (!is_traced(device)) return;
  struct event event;
  struct json *json = begin(&event, "pause", "X", device, start_ns);
  json_thousandths(json, "dur", end_ns > start_ns ? end_ns - start_ns : 0);
  json_object(json, "args");
  json_number(json, "recovered", 0);
  json_number(json, "bytes", bytes);
  submit(&event);
}

static void add_outcome(const char *name, int device, const char *function, uint64_t bytes,
                        uint8_t library) {
  if (!is_traced(device)) return;
  struct event event;
  struct json *json = begin(&event, name, "i", device, clock_now());
  json_object(json, "args");
  json_number(json, "bytes", bytes);
  trace_add_library(json, "library", library);
  json_string(json, "function", function);
  submit(&event);
}

void trace_rescue(int device, const char *function, uint64_t bytes, uint8_t library) {
  add_outcome("rescue", device, function, bytes, library);
}

void trace_failure(int device, const char *function, uint64_t bytes, uint8_t library) {
  add_outcome("failure", device, function, bytes, library);
  trace_flush();
}

static void add_pair(int device, size_t kind, const uint64_t pair[2]) {
  static const char *const names[][3] = {{"framework", "tensors", "cache"},
                                         {"card", "free", "others"}};
  if (!is_traced(device)) return;
  pthread_mutex_lock(&queue.lock);
  uint64_t *last = queue.last_pair[device][kind];
  bool is_new = last[0] != ~pair[0] || last[1] != ~pair[1];
  last[0] = ~pair[0];
  last[1] = ~pair[1];
  pthread_mutex_unlock(&queue.lock);
  if (!is_new) return;
  struct event event;
  struct json *json = begin(&event, names[kind][0], "C", device, clock_now());
  json_object(json, "args");
  json_number(json, names[kind][1], pair[0]);
  json_number(json, names[kind][2], pair[1]);
  submit(&event);
}

void trace_framework(int device, uint64_t tensors, uint64_t cache) {
  add_pair(device, 0, (const uint64_t[]){tensors, cache});
}

void trace_card(int device, uint64_t free, uint64_t others) {
  add_pair(device, 1, (const uint64_t[]){free, others});
}

/* For an event that holds a user's text. Null if it cannot be traced; else free its buffer. */
static struct json *begin_long(struct event *event, const char *name, int device) {
  char *buffer = is_traced(device) ? malloc(TRACE_LINE_MAX) : NULL;
  if (!buffer) return NULL;
  event->json = (struct json){.buffer = buffer, .size = TRACE_LINE_MAX};
  trace_begin_event(&event->json, name, "i", device, clock_now());
  json_object(&event->json, "args");
  json_number(&event->json, "device", (uint64_t)device);
  return &event->json;
}

void trace_diagnosis(int device, const char *text, const char *const *cures, size_t count) {
  KEEP_ERRNO;
  struct event event;
  struct json *json = begin_long(&event, "diagnosis", device);
  if (!json) return;
  json_string(json, "text", text);
  json_array(json, "cures");
  for (size_t i = 0; i < count; i++) json_string(json, NULL, cures[i]);
  json_array_end(json);
  submit(&event);
  free(json->buffer);
  trace_flush();
}

void trace_cost(int device, const struct counters *counters, const char *answer,
                const char *advice) {
  KEEP_ERRNO;
  struct event event;
  struct json *json = begin_long(&event, "cost", device);
  if (!json) return;
  add_sample(device, counters);
  json_string(json, "text", answer);
  json_string(json, "advice", advice);
  submit(&event);
  free(json->buffer);
}

void trace_holders(const struct holder_list *list) {
  KEEP_ERRNO;
  struct event event;
  struct json *json = begin_long(&event, "holders", list->device);
  if (!json) return;
  json_string(json, "at", list->at_failure ? "failure" : "peak");
  json_array(json, "holders");
  for (size_t i = 0; i < list->count; i++) {
    json_object(json, NULL);
    json_string(json, "where", list->rows[i].where);
    json_number(json, "bytes", list->rows[i].bytes);
    json_number(json, "count", list->rows[i].count);
    json_object_end(json);
  }
  json_array_end(json);
  submit(&event);
  free(json->buffer);
  if (list->at_failure) trace_flush();
}

/* The buffers are never freed: a thread may be about to use one when tracing ends. */
static bool make_buffers(void) {
  if (!writer.buffers && !(writer.buffers = malloc(sizeof *writer.buffers * 2 * QUEUE_RECORDS))) {
    log_line(LOG_LEVEL_WARN, "no host memory for GPUSHIM_TRACE; going on without it");
    return false;
  }
  writer.records = writer.buffers;
  queue.records = writer.buffers + QUEUE_RECORDS;
  return true;
}

static bool open_once(void) {
  SCOPED_LOCK(&writer.lock);
  bool opened = !writer.was_opened && make_buffers() && trace_file_open();
  writer.was_opened = true;
  if (opened) atomic_store(&trace_is_on, true);
  return opened;
}

void trace_open(void) {
  if (!*options.trace || !open_once()) return;
  writer.has_thread =
      trace_file_has_reader() && thread_start("gpushim-trace", flush_until_closed, NULL);
  char name[64];
  (void)snprintf(name, sizeof name, "%s", program_invocation_short_name);
  name_track("process_name", -1, name);
}

void trace_close(void) {
  if (!trace_enabled()) return;
  SCOPED_LOCK(&writer.lock);
  write_queue();
  if (atomic_exchange(&trace_is_on, false)) trace_file_close();
}

void trace_after_fork(void) {
  if (!*options.trace) return;
  KEEP_ERRNO;
  atomic_store(&trace_is_on, false);
  pthread_mutex_init(&queue.lock, NULL);
  pthread_mutex_init(&writer.lock, NULL);
  queue.count = 0;
  memset(queue.last_sample, 0, sizeof queue.last_sample);
  memset(queue.last_traffic, 0, sizeof queue.last_traffic);
  memset(queue.last_pair, 0, sizeof queue.last_pair);
  writer.has_thread = false;
  writer.was_opened = false;
  trace_file_after_fork();
}
