/* gpushim status: prints the records that running processes share, as a table or as JSON. */
#include "cli/commands.h"
#include "cli/text.h"
#include "shim/base/clock.h"
#include "shim/base/json.h"
#include "shim/base/nvml.h"
#include "shim/base/sizes.h"
#include "shim/base/tasks.h"
#include "shim/explain/cost.h"
#include "shim/neighbours/neighbours.h"
#include "shim/options/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_MAX = 4096, STATUS_VERSION = 1 };

#define ROW "%8s  %-16.16s %-6s %10s %10s %10s %10s %10s %10s  %s\n"

#define NVML_TIMEOUT (5 * CLOCK_SECOND)

/* What the records do not tell about a card. */
struct room {
  uint8_t uuid[16];
  bool is_known;
  uint64_t free;
  uint64_t others; /* in use, but in no record */
};

static bool starts_a_card(const struct neighbour *list, size_t i) {
  return !i || memcmp(list[i].card.uuid, list[i - 1].card.uuid, sizeof list->card.uuid) != 0;
}

static void ask_nvml(void *data) {
  struct room *room = data;
  room->is_known = nvml_memory(room->uuid, &room->free, &room->others);
}

/* The room on the card of `list[0]`. `others` is what NVML reports in use less what the records
 * hold, since in a container NVML's process ids differ from ours. */
static struct room room_of(const struct neighbour *list, size_t count) {
  static struct task_slot slot;
  struct room room = {0};
  memcpy(room.uuid, list->card.uuid, sizeof room.uuid);
  struct task task = {
      .slot = &slot, .run = ask_nvml, .data = &room, .size = sizeof room, .timeout = NVML_TIMEOUT};
  tasks_run(&task, 1);
  for (size_t i = 0; i < count && (!i || !starts_a_card(list, i)); i++)
    room.others = minus(room.others, list[i].counters.held);
  return room;
}

static int compare(const void *left, const void *right) {
  const struct neighbour *a = left;
  const struct neighbour *b = right;
  int by_card = memcmp(a->card.uuid, b->card.uuid, sizeof a->card.uuid);
  return by_card ? by_card : (a->pid > b->pid) - (a->pid < b->pid);
}

static const char *state_of(const struct neighbour *entry) {
  static const char *const names[ACTIVITIES] = {"-", "busy", "idle", "asleep"};
  return names[entry->presence.activity];
}

/* A process of an earlier release tells only what it has spilled. */
static uint64_t host_bytes(const struct neighbour *entry) {
  return greater(entry->presence.host_bytes, entry->counters.spilled);
}

static void print_row(struct neighbour *entry) {
  char pid[16];
  char waiting[80] = "-";
  (void)snprintf(pid, sizeof pid, "%d", entry->pid);
  if (entry->wanted)
    (void)snprintf(waiting, sizeof waiting, "for %s, %s so far", size_text(entry->wanted).text,
                   time_text(entry->waiting_ns).text);
  const struct counters *counters = &entry->counters;
  printf(ROW, pid, printable(entry->command), state_of(entry), size_text(counters->held).text,
         size_text(host_bytes(entry)).text, size_text(counters->live).text,
         size_text(counters->pending).text, size_text(counters->idle).text,
         size_text(counters->spilled).text, waiting);
  /* A process of an earlier release does not tell its need. */
  if (cost_is_due(counters) && counters->peak_need)
    printf("%8s  %s\n", "", cost_answer(entry->card.ordinal, counters).text);
  if (counters->moved || counters->paused_ns)
    printf("%8s  moved %s%s%s\n", "", size_text(counters->moved).text,
           counters->paused_ns ? ", paused for " : "",
           counters->paused_ns ? time_text(counters->paused_ns).text : "");
}

static void print_table(struct neighbour *list, size_t count) {
  for (size_t i = 0; i < count; i++) {
    struct card *card = &list[i].card;
    if (starts_a_card(list, i)) {
      printf("%s%s, %s (%s)\n", i ? "\n" : "", printable(card->name), size_text(card->total).text,
             uuid_text(card->uuid).text);
      struct room room = room_of(list + i, count - i);
      if (room.is_known)
        printf("%s free; %s held by other processes, CUDA contexts and the driver\n",
               size_text(room.free).text, size_text(room.others).text);
      printf(ROW, "PID", "COMMAND", "STATE", "CARD", "HOST", "LIVE", "PENDING", "IDLE", "SPILLED",
             "WAITING");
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
  json_string(json, "state", state_of(entry));
  json_number(json, "idle_ns", neighbour_idle_ns(entry));
  json_number(json, "host_bytes", host_bytes(entry));
  json_counters(json, &entry->counters);
  json_number(json, "wanted", entry->wanted);
  json_number(json, "waiting_ns", entry->waiting_ns);
  json_object_end(json);
}

static void write_card(struct json *json, const struct card *card, struct room room) {
  json_object(json, NULL);
  json_string(json, "uuid", uuid_text(card->uuid).text);
  json_string(json, "name", card->name);
  json_number(json, "total", card->total);
  if (room.is_known) {
    json_number(json, "free", room.free);
    json_number(json, "others", room.others);
  }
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
  json_array(&json, "cards");
  for (size_t i = 0; i < count; i++)
    if (starts_a_card(list, i)) write_card(&json, &list[i].card, room_of(list + i, count - i));
  json_array_end(&json);
  json_object_end(&json);
  json_finish(&json); /* main reports a failure of stdout */
}

int command_status(char **arguments) {
  bool as_json = false;
  for (; *arguments; arguments++) {
    if (is_help(*arguments)) {
      puts("Usage: gpushim status [--json]\n\n"
           "Lists your processes that use a card through gpushim: who is busy, idle or asleep,\n"
           "what each has on the card and on the host, and who is waiting for memory.\n"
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
