/* Any text as the value of every option, and as an option's name. */
#include "shim/options/options.h"

#include <stdlib.h>
#include <string.h>

#define CENTURY (UINT64_C(36525) * 24 * 3600 * 1000000000)

static void check_accepted(const struct option_row *row, const void *field) {
  uint64_t ns = 0;
  struct amount amount;
  if (row->type == OPTION_DURATION || row->type == OPTION_DURATION_OR_NEVER) {
    memcpy(&ns, field, sizeof ns);
    if (ns > CENTURY && (ns != DURATION_NEVER || row->type == OPTION_DURATION)) abort();
  } else if (row->type == OPTION_AMOUNT || row->type == OPTION_AMOUNT_OR_AUTO) {
    memcpy(&amount, field, sizeof amount);
    if (amount.is_share && amount_bytes(amount, 1 << 20) < amount_bytes(amount, 1 << 10)) abort();
  } else if (row->type == OPTION_PATH && path_check(field)) {
    abort();
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const unsigned char untouched[sizeof(struct options)];
  char *text = strndup((const char *)data, size);
  if (!text) return 0;
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    struct options parsed;
    struct option_text complaint = {""};
    memset(&parsed, 0, sizeof parsed);
    if (option_parse(row, text, &parsed, &complaint))
      check_accepted(row, (const char *)&parsed + row->offset);
    else if (!strstr(complaint.text, "; expected ") ||
             memcmp((const unsigned char *)&parsed, untouched, sizeof untouched) != 0)
      abort();
  }
  if (!option_nearest((struct substring){text, strlen(text)})) abort();
  free(text);
  return 0;
}
