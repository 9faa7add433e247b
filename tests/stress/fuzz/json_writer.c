/* Any bytes come out as one JSON string: quoted, escaped and well-formed UTF-8. */
#include "shim/base/json.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

enum { INPUT_MAX = 4096, OUTPUT_MAX = 6 * INPUT_MAX + 2 };

static bool is_utf8(char *text, size_t length) {
  static iconv_t converter;
  static char converted[2 * OUTPUT_MAX];
  if (!converter) converter = iconv_open("UTF-16LE", "UTF-8");
  char *to = converted;
  size_t room = sizeof converted;
  return iconv(converter, &text, &length, &to, &room) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static char text[OUTPUT_MAX];
  if (size > INPUT_MAX) return 0;
  struct json json = {.buffer = text, .size = sizeof text};
  json_bytes(&json, NULL, (const char *)data, size);
  if (json_finish(&json) != 0 || text[0] != '"' || !is_utf8(text, json.length)) abort();
  size_t at = 1;
  for (; at < json.length && text[at] != '"'; at++) {
    if ((unsigned char)text[at] < ' ') abort();
    if (text[at] == '\\' && !strchr("\"\\u", text[++at])) abort();
  }
  if (at != json.length - 1) abort();
  return 0;
}
