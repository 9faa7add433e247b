#include "shim/base/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void empty_buffer(struct json *json) {
  if (!json->sink) {
    json->error = ENOBUFS;
    return;
  }
  json->error = json->sink(json->context, json->buffer, json->length);
  json->length = 0;
}

static void put_bytes(struct json *json, const char *bytes, size_t length) {
  for (size_t i = 0; i < length && !json->error; i++) {
    if (json->length == json->size) empty_buffer(json);
    if (!json->error) json->buffer[json->length++] = bytes[i];
  }
}

static void put(struct json *json, const char *text) { put_bytes(json, text, strlen(text)); }

/* The length of the well-formed UTF-8 sequence at `bytes`, or zero. */
static size_t decode(const unsigned char *bytes, size_t available, uint32_t *code) {
  static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  *code = bytes[0];
  if (*code < 0x80) return 1;
  if (*code < 0xc0 || *code >= 0xf8) return 0;
  size_t length = *code >= 0xf0 ? 4 : *code >= 0xe0 ? 3 : 2;
  if (length > available) return 0;
  *code &= 0x7fU >> length;
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    *code = *code << 6 | (bytes[i] & 0x3fU);
  }
  bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
  return *code < smallest[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

static void put_quoted(struct json *json, const char *bytes, size_t length) {
  put(json, "\"");
  for (size_t at = 0; at < length;) {
    uint32_t code = 0;
    size_t taken = decode((const unsigned char *)bytes + at, length - at, &code);
    if (!taken) {
      put(json, "\\ufffd");
    } else if (code < ' ' || (code >= 0x7f && code < 0xa0)) {
      char escape[16];
      (void)snprintf(escape, sizeof escape, "\\u%04" PRIx32, code);
      put(json, escape);
    } else {
      if (code == '"' || code == '\\') put(json, "\\");
      put_bytes(json, bytes + at, taken);
    }
    at += taken ? taken : 1;
  }
  put(json, "\"");
}

static void break_line(struct json *json) {
  if (!json->indent) return;
  put(json, "\n");
  for (unsigned level = 0; level < json->depth; level++) put(json, "  ");
}

static void begin_value(struct json *json, const char *key) {
  if (json->needs_comma) put(json, ",");
  if (json->depth) break_line(json);
  if (key) {
    put_quoted(json, key, strlen(key));
    put(json, json->indent ? ": " : ":");
  }
  json->needs_comma = true;
}

static void put_value(struct json *json, const char *key, const char *text) {
  begin_value(json, key);
  put(json, text);
}

static void enter(struct json *json, const char *key, const char *bracket) {
  put_value(json, key, bracket);
  json->depth++;
  json->needs_comma = false;
}

static void leave(struct json *json, const char *bracket) {
  json->depth--;
  if (json->needs_comma) break_line(json);
  put(json, bracket);
  json->needs_comma = true;
}

void json_object(struct json *json, const char *key) { enter(json, key, "{"); }
void json_object_end(struct json *json) { leave(json, "}"); }
void json_array(struct json *json, const char *key) { enter(json, key, "["); }
void json_array_end(struct json *json) { leave(json, "]"); }

void json_bytes(struct json *json, const char *key, const char *bytes, size_t length) {
  begin_value(json, key);
  put_quoted(json, bytes, length);
}

void json_string(struct json *json, const char *key, const char *text) {
  if (text)
    json_bytes(json, key, text, strlen(text));
  else
    json_null(json, key);
}

void json_number(struct json *json, const char *key, uint64_t value) {
  char text[24];
  (void)snprintf(text, sizeof text, "%" PRIu64, value);
  put_value(json, key, text);
}

void json_thousandths(struct json *json, const char *key, uint64_t value) {
  char text[24];
  (void)snprintf(text, sizeof text, "%" PRIu64 ".%03" PRIu64, value / 1000, value % 1000);
  put_value(json, key, text);
}

void json_null(struct json *json, const char *key) { put_value(json, key, "null"); }

void json_counters(struct json *json, const struct counters *counters) {
#define X(name, unit, help) json_number(json, #name, counters->name);
  COUNTERS(X)
#undef X
}

int json_finish(struct json *json) {
  break_line(json);
  if (json->sink && json->length && !json->error) empty_buffer(json);
  return json->error;
}

int json_to_stream(void *stream, const char *text, size_t length) {
  if (fwrite(text, 1, length, stream) == length) return 0;
  return errno ? errno : EIO;
}
