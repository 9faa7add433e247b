/* A JSON writer that never allocates and does not depend on the locale.
 *
 * Strings may hold any bytes. What is not UTF-8 becomes U+FFFD, and control characters are escaped,
 * so the result is valid JSON and harmless on a terminal. `key` names the value inside an object,
 * and is null elsewhere. */
#pragma once

#include "shim/base/counters.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Receives the buffer's text whenever the buffer is full, and the rest at json_finish. Returns zero
 * or an errno. */
typedef int json_sink(void *context, const char *text, size_t length);

/* Fill in the first five fields and leave the others zero. */
struct json {
  char *buffer;
  size_t size;     /* at least one */
  json_sink *sink; /* null: the text stays in the buffer, without a terminator, and must fit */
  void *context;
  bool indent; /* one value a line, and a newline at the end */

  size_t length; /* bytes in the buffer */
  int error;
  unsigned depth;
  bool needs_comma;
};

void json_object(struct json *json, const char *key);
void json_object_end(struct json *json);
void json_array(struct json *json, const char *key);
void json_array_end(struct json *json);

/* A null `text` is written as null. */
void json_string(struct json *json, const char *key, const char *text);
void json_bytes(struct json *json, const char *key, const char *bytes, size_t length);
void json_number(struct json *json, const char *key, uint64_t value);
/* Writes value / 1000, with three decimals. */
void json_thousandths(struct json *json, const char *key, uint64_t value);
void json_null(struct json *json, const char *key);
/* Adds each counter to the open object. */
void json_counters(struct json *json, const struct counters *counters);

/* Returns zero, the sink's first error, or ENOBUFS if there is no sink and the text did not fit. */
int json_finish(struct json *json);

/* A sink whose context is a FILE *. */
int json_to_stream(void *stream, const char *text, size_t length);
