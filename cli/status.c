/* gpushim status: the shared records, as a table or as JSON. */
#include "cli/commands.h"
#include "cli/text.h"
#include "shim/base/json.h"
#include "shim/base/nvml.h"
#include "shim/base/sizes.h"
#include "shim/neighbours/neighbours.h"
#include "shim/options/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_MAX = 4096, STATUS_VERSION = 1 };

#define ROW "%8s  %-16.16s %10s %10s %10s %10s  %s\n"

static int compare(const void *left, const void *right) {
  const struct neighbour *a = left;
  const struct neighbour *b = right;
  int by_card = memcmp(a->card.uuid, b->card.uuid, sizeof a->card.uuid);
  return by_card ? by_card : (a->pid > b->pid) - (a->pid < b->pid);
}

static void print_row(struct neighbour *entry) {
  char pid[16];
  char waiting[80] = "-";
  (void)snprintf(pid, sizeof pid, "%d", entry->pid);
  if (entry->wanted)
    (void)snprintf(waiting, sizeof waiting, "for %s, %s so far", size_text(entry->wanted).text,
                   time_text(entry->waiting_ns).text);
  const struct counters *counters = &entry->counters;
  printf(ROW, pid, printable(entry->command), size_text(counters->live).text,
         size_text(counters->pending).text, size_text(counters->idle).text,
         size_text(counters->spilled).text, waiting);
  if (counters->moved || counters->paused_ns)
    printf("%8s  moved %s, paused for %s\n", "", size_text(counters->moved).text,
           time_text(counters->paused_ns).text);
}

static void print_table(struct neighbour *list, size_t count) {
  for (size_t i = 0; i < count; i++) {
    struct card *card = &list[i].card;
    if (!i || memcmp(card->uuid, list[i - 1].card.uuid, sizeof card->uuid) != 0) {
      printf("%s%s, %s (%s)\n", i ? "\n" : "", printable(card->name), size_text(card->total).text,
             uuid_text(card->uuid).text);
      printf(ROW, "PID", "COMMAND", "LIVE", "PENDING", "IDLE", "SPILLED", "WAITING");
    }
    print_row(&list[i]);
  }
}

static void write_entry(struct json *json, const struct neighbour *entry) {
  json_object(json, NULL);
  json_number(json, "pid", (uint32_t)entry->pid);
  json_string(json, "command", entry->command);
  json_string(json, "uuid", uuid_text(entry->card.uuid).text);
  json_string(json, "name", entry->card.name);
  json_number(json, "total", entry->card.total);
  json_number(json, "limit", entry->card.limit);
  json_counters(json, &entry->counters);
  json_number(json, "wanted", entry->wanted);
  json_number(json, "waiting_ns", entry->waiting_ns);
  json_object_end(json);
}

static void print_json(const struct neighbour *list, size_t count) {
  char buffer[4096];
  struct json json = {.buffer = buffer,
                      .size = sizeof buffer,
                      .sink = json_to_stream,
                      .context = stdout,
                      .indent = true};
  json_object(&json, NULL);
  json_number(&json, "version", STATUS_VERSION);
  json_array(&json, "processes");
  for (size_t i = 0; i < count; i++) write_entry(&json, &list[i]);
  json_array_end(&json);
  json_object_end(&json);
  json_finish(&json); /* main reports a failure of stdout */
}

int command_status(char **arguments) {
  bool as_json = false;
  for (; *arguments; arguments++) {
    if (is_help(*arguments)) {
      puts("Usage: gpushim status [--json]\n\n"
           "Lists your processes that use a card through gpushim, and who is waiting for memory.\n"
           "If they were given GPUSHIM_DIR, set it here too.");
      return EXIT_SUCCESS;
    }
    if (strcmp(*arguments, "--json") != 0) return refuse_argument("status", *arguments);
    as_json = true;
  }

  options_read(&options);
  static struct neighbour list[LISTED_MAX];
  struct neighbours_problem problem;
  size_t count = neighbours_list(NULL, list, LISTED_MAX, &problem);
  qsort(list, count, sizeof *list, compare);
  if (as_json)
    print_json(list, count);
  else if (count)
    print_table(list, count);
  else if (!*problem.text)
    puts("None of your processes is using a card through gpushim.");
  if (!*problem.text) return EXIT_SUCCESS;
  say("the list may not be whole: cannot use %s", problem.text);
  return EXIT_FAILURE;
}
