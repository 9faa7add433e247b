#include "shim/observe/stats.h"

#include "shim/base/clock.h"
#include "shim/base/nvml.h"
#include "shim/base/scope.h"
#include "shim/cuda/cards.h"
#include "shim/observe/output.h"
#include "shim/options/options.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct output output;

static void add_device(struct json *json, const struct card *card,
                       const struct counters *counters) {
  json_object(json, NULL);
  json_number(json, "ordinal", (uint64_t)card->ordinal);
  json_string(json, "name", card->name);
  json_string(json, "uuid", uuid_text(card->uuid).text);
  json_number(json, "total", card->total);
  json_number(json, "limit", card->limit);
  json_counters(json, counters);
  json_object_end(json);
}

static void write_document(enum stats_reason reason) {
  char buffer[4096];
  struct json json = {.buffer = buffer,
                      .size = sizeof buffer,
                      .sink = output_sink,
                      .context = &output,
                      .indent = true};
  json_object(&json, NULL);
  output_identify(&output, &json, "gpushim-stats", STATS_VERSION);
  json_string(&json, "reason", reason == STATS_EXIT ? "exit" : "out_of_memory");
  json_number(&json, "unix_ms", unix_now() / 1000000);
  process_describe(&json);
  json_array(&json, "devices");
  for (int ordinal = 0; ordinal < DEVICES_MAX; ordinal++) {
    struct card card;
    struct counters counters;
    if (device_describe(ordinal, &card, &counters)) add_device(&json, &card, &counters);
  }
  json_array_end(&json);
  json_object_end(&json);
  json_finish(&json);
}

void stats_open(void) {
  if (!*options.stats) return;
  SCOPED_LOCK(&lock);
  output_configure(&output, "GPUSHIM_STATS", options.stats);
}

void stats_write(enum stats_reason reason) {
  if (!*options.stats) return;
  stats_open();
  SCOPED_LOCK(&lock);
  if (!output_create(&output)) return;
  write_document(reason);
  output_publish(&output);
  output_close(&output);
}

void stats_after_fork(void) {
  if (!*options.stats) return;
  KEEP_ERRNO;
  pthread_mutex_init(&lock, NULL);
  output_after_fork(&output);
}
