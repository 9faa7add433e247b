/* The shared records: their contents, and their file names. */
#include "shim/neighbours/record.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_contents(const void *bytes, size_t size) {
  struct record record;
  if (record_parse(bytes, size, &record) != RECORD_GOOD) return;
  if (!memchr(record.command, 0, sizeof record.command) ||
      !memchr(record.card_name, 0, sizeof record.card_name) || record.wanted > RECORD_BYTES_MAX ||
      record.counters.held > RECORD_BYTES_MAX)
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  check_contents(data, size);

  /* No fuzzer guesses a checksum. */
  struct record sealed = {0};
  memcpy(&sealed, data, size < sizeof sealed ? size : sizeof sealed);
  record_seal(&sealed);
  check_contents(&sealed, sizeof sealed);

  char *name = strndup((const char *)data, size);
  struct record_key key;
  if (name && record_parse_name(name, &key) && strcmp(record_name(&key).text, name) != 0) abort();
  free(name);
  return 0;
}
