#include "shim/neighbours/record.h"

#include "shim/base/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(struct record) == 304, "a new layout needs a new RECORD_VERSION");

static const char magic[8] = "gpushim";
static const char digits[] = "0123456789abcdef";
static const char *const endings[] = {
    [RECORD_USE] = ".use", [RECORD_WAIT] = ".wait", [RECORD_SEEN] = ".seen"};

struct record_name record_name(const struct record_key *key) {
  struct record_name name;
  char *next = name.text;
  for (size_t i = 0; i < sizeof key->uuid; i++) {
    *next++ = digits[key->uuid[i] >> 4];
    *next++ = digits[key->uuid[i] & 15];
  }
  (void)snprintf(next, sizeof name.text - 2 * sizeof key->uuid, "-%016" PRIx64 "-%016" PRIx64 "%s",
                 key->process, key->serial, endings[key->kind]);
  return name;
}

static bool take_hex(const char **text, size_t count, uint64_t *value) {
  for (*value = 0; count; count--, ++*text) {
    const char *digit = **text ? strchr(digits, **text) : NULL;
    if (!digit) return false;
    *value = *value << 4 | (uint64_t)(digit - digits);
  }
  return true;
}

bool record_parse_name(const char *name, struct record_key *key) {
  for (size_t i = 0; i < sizeof key->uuid; i++) {
    uint64_t byte = 0;
    if (!take_hex(&name, 2, &byte)) return false;
    key->uuid[i] = (uint8_t)byte;
  }
  if (*name++ != '-' || !take_hex(&name, 16, &key->process)) return false;
  if (*name++ != '-' || !take_hex(&name, 16, &key->serial)) return false;
  for (key->kind = RECORD_USE; key->kind <= RECORD_SEEN; key->kind++)
    if (strcmp(name, endings[key->kind]) == 0) return true;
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

enum record_state record_parse(const void *bytes, size_t size, struct record *record) {
  if (size < offsetof(struct record, checksum)) return RECORD_DAMAGED;
  memcpy(record, bytes, size < sizeof *record ? size : sizeof *record);
  if (memcmp(record->magic, magic, sizeof magic) != 0) return RECORD_DAMAGED;
  if (record->version != RECORD_VERSION) return RECORD_OTHER_VERSION;
  bool is_good = size == sizeof *record && record->checksum == checksum(record) &&
                 !record->command[sizeof record->command - 1] &&
                 !record->card_name[sizeof record->card_name - 1] &&
                 record->wanted <= RECORD_BYTES_MAX && record->counters.held <= RECORD_BYTES_MAX;
  return is_good ? RECORD_GOOD : RECORD_DAMAGED;
}
