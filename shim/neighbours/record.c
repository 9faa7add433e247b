#include "shim/neighbours/record.h"

#include "shim/base/hash.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(struct record) == 472, "a new layout needs a new RECORD_VERSION");

#define HEX "%016" PRIx64

static const char magic[8] = RECORD_MAGIC;
static const char *const endings[] = {
    [RECORD_USE] = ".use",   [RECORD_WAIT] = ".wait", [RECORD_HOST] = ".host",
    [RECORD_SEEN] = ".seen", [RECORD_ASK] = ".ask",   [RECORD_CLAIM] = ".claim"};

struct record_name record_name(const struct record_key *key) {
  uint64_t uuid[2];
  memcpy(uuid, key->uuid, sizeof uuid);
  struct record_name name;
  (void)snprintf(name.text, sizeof name.text, HEX HEX "-" HEX "-" HEX "%s", be64toh(uuid[0]),
                 be64toh(uuid[1]), key->process, key->serial, endings[key->kind]);
  return name;
}

bool record_parse_name(const char *name, struct record_key *key) {
  uint64_t uuid[2];
  /* NOLINTNEXTLINE(cert-err34-c): the name is built again and compared */
  if (sscanf(name, HEX HEX "-" HEX "-" HEX, uuid, uuid + 1, &key->process, &key->serial) != 4)
    return false;
  memcpy(key->uuid, (uint64_t[]){htobe64(uuid[0]), htobe64(uuid[1])}, sizeof uuid);
  for (key->kind = RECORD_USE; key->kind < RECORD_KINDS; key->kind++)
    if (strcmp(name, record_name(key).text) == 0) return true;
  return false;
}

/* FNV-1a of all that follows the checksum. */
static uint64_t checksum(const struct record *record) {
  size_t skipped = offsetof(struct record, pid);
  return hash_of((const char *)record + skipped, sizeof *record - skipped);
}

void record_seal(struct record *record) {
  memcpy(record->magic, magic, sizeof magic);
  record->version = RECORD_VERSION;
  record->checksum = checksum(record);
}

/* Versions 1 and 2 lack the later counters and the presence. Their processes may still be running,
 * and waiting. False if the record is damaged. */
static bool upgrade(const char *bytes, size_t size, struct record *record) {
  size_t skipped = offsetof(struct record, pid);
  size_t head = record->version == 1 ? offsetof(struct record, counters.moved)
                                     : offsetof(struct record, counters.peak_need);
  size_t tail = offsetof(struct record, presence) - offsetof(struct record, finished);
  if (size != head + tail || record->checksum != hash_of(bytes + skipped, size - skipped))
    return false;
  memset((char *)record + head, 0, sizeof *record - head);
  memcpy((char *)record + offsetof(struct record, finished), bytes + head, tail);
  record_seal(record);
  return true;
}

enum record_state record_parse(const void *bytes, size_t size, struct record *record) {
  if (size < offsetof(struct record, checksum)) return RECORD_DAMAGED;
  memcpy(record, bytes, size < sizeof *record ? size : sizeof *record);
  if (memcmp(record->magic, magic, sizeof magic) != 0) return RECORD_DAMAGED;
  if (record->version == 1 || record->version == 2) {
    if (!upgrade(bytes, size, record)) return RECORD_DAMAGED;
    size = sizeof *record;
  }
  if (record->version != RECORD_VERSION) return RECORD_OTHER_VERSION;
  bool is_good = size == sizeof *record && record->checksum == checksum(record) &&
                 !record->command[sizeof record->command - 1] &&
                 !record->card_name[sizeof record->card_name - 1] &&
                 record->wanted <= RECORD_BYTES_MAX && record->counters.held <= RECORD_BYTES_MAX &&
                 record->presence.activity < ACTIVITIES && record->presence.obstacle < OBSTACLES;
  return is_good ? RECORD_GOOD : RECORD_DAMAGED;
}
