/* Publishes this process's counters. Each card gets a record in the shared folder, which is removed
 * at exit, and a copy in the summary's folder, which stays for `gpushim run` to read. */
#include "shim/base/clock.h"
#include "shim/neighbours/asks.h"
#include "shim/neighbours/self.h"

#include <stdlib.h>
#include <string.h>

struct publication {
  struct record_key key; /* its process is 0 until the first publish */
  struct record record;
  struct record_file shared;
  struct record_file summary;
  struct presence presence;
};

static struct publication publications[DEVICES_MAX];
static struct bell bell; /* of the first record in the shared folder */
static bool is_finished;
static bool is_noted;

/* Null unless `gpushim run` started the program. */
static const struct folder *summary_folder(void) {
  static struct folder folder;
  static bool is_known;
  if (!is_known) {
    const char *path = getenv(SUMMARY_VARIABLE);
    if (path && *path == '/' && strlen(path) < sizeof folder.path)
      memcpy(folder.path, path, strlen(path) + 1);
    is_known = true;
  }
  return *folder.path ? &folder : NULL;
}

static void write_summary(struct publication *publication) {
  if (summary_folder())
    folder_write(summary_folder(), &publication->key, &publication->summary, &publication->record);
}

bool neighbours_have_summary(void) {
  SCOPED_LOCK(&neighbours_lock);
  return summary_folder();
}

void neighbours_note_cuda(void) {
  SCOPED_LOCK(&neighbours_lock);
  (void)shared_folder(); /* a relative GPUSHIM_DIR starts where the program is now */
  if (!is_noted && summary_folder()) {
    struct publication note = {0};
    self_describe(RECORD_SEEN, NULL, &note.key, &note.record);
    write_summary(&note);
    folder_close(&note.summary);
  }
  is_noted = true;
}

void neighbours_publish(const struct card *card, const struct counters *counters) {
  SCOPED_LOCK(&neighbours_lock);
  if (is_finished || card->ordinal < 0 || card->ordinal >= DEVICES_MAX) return;
  struct publication *publication = &publications[card->ordinal];
  uint64_t now = clock_now();
  bool is_due = now - publication->record.polled_at >= RECORD_REFRESH ||
                memcmp(&publication->presence, &publication->record.presence,
                       sizeof publication->presence) != 0 ||
                counters_differ(publication->record.counters, counters);
  if (!publication->key.process) {
    self_describe(RECORD_USE, card, &publication->key, &publication->record);
    if (!publication->presence.activity) publication->presence.activity = ACTIVITY_BUSY;
    /* Each newcomer clears away the records of the dead. */
    scan_others(&(struct scan){0});
    is_due = true;
  }
  publication->record.counters = *counters;
  if (!is_due) return;
  publication->record.presence = publication->presence;
  publication->record.polled_at = now;
  if (publication->shared.is_open || !folder_prepare(shared_folder()))
    folder_write(shared_folder(), &publication->key, &publication->shared, &publication->record);
  write_summary(publication);
}

void neighbours_present(const struct card *card, const struct presence *presence) {
  SCOPED_LOCK(&neighbours_lock);
  publications[(unsigned)card->ordinal % DEVICES_MAX].presence = *presence;
}

static void attach_bell(void) {
  SCOPED_LOCK(&neighbours_lock);
  size_t first = 0;
  while (first < DEVICES_MAX && !publications[first].shared.is_open) first++;
  if (first < DEVICES_MAX) bell_attach(&bell, &publications[first].shared);
}

bool neighbours_listen(uint64_t ns) {
  attach_bell();
  return bell_wait(&bell, ns);
}

static void forget(struct publication *publication) {
  folder_close(&publication->shared);
  folder_close(&publication->summary);
  *publication = (struct publication){0};
}

void neighbours_finish(void) {
  SCOPED_LOCK(&neighbours_lock);
  for (size_t i = 0; i < DEVICES_MAX; i++) {
    struct publication *publication = &publications[i];
    if (!publication->key.process) continue;
    publication->record.finished = 1;
    write_summary(publication);
    folder_remove(shared_folder(), &publication->key);
    forget(publication);
  }
  host_room_finish();
  is_finished = true;
}

void publish_after_fork(void) {
  for (size_t i = 0; i < DEVICES_MAX; i++)
    if (publications[i].key.process) forget(&publications[i]);
  bell = (struct bell){0};
  is_finished = is_noted = false;
}
