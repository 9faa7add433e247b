#include "shim/observe/trace_file.h"

#include "shim/base/clock.h"
#include "shim/base/sizes.h"
#include "shim/frameworks/callers.h"
#include "shim/observe/output.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
  TEXT_SIZE = 256 * 1024,
  LAST_LINE_MAX = 256,
  QUOTED_MAX = LIBRARY_NAME_SIZE * 6 + 2, /* six bytes for the longest escape */
};

struct fragment {
  size_t length;
  char text[QUOTED_MAX];
};

static struct output output;

static struct {
  uint64_t origin; /* the clock at time zero */
  uint64_t cap;
  uint64_t pid;
  char *text; /* TEXT_SIZE bytes */
  struct fragment process;
  struct fragment libraries[LIBRARIES_MAX]; /* quoted names; empty until first needed */
} file;

static uint64_t since_origin(uint64_t ns) { return ns > file.origin ? ns - file.origin : 0; }

void trace_begin_event(struct json *json, const char *name, const char *phase, int device,
                       uint64_t ns) {
  json_object(json, NULL);
  json_string(json, "name", name);
  json_string(json, "ph", phase);
  json_thousandths(json, "ts", since_origin(ns));
  json_number(json, "pid", file.pid);
  json_number(json, "tid", (uint64_t)device + 1);
  if (device < 0 && *phase == 'i') json_string(json, "s", "p");
}

void trace_add_library(struct json *json, const char *key, uint8_t library) {
  const char *name = library_name(library);
  json_bytes(json, key, name, strnlen(name, LIBRARY_NAME_SIZE));
}

/* Block events are nearly all of a trace, so they bypass the JSON writer and printf. */

#define PUT(at, literal) put(at, literal, sizeof(literal) - 1)

static inline char *put(char *at, const char *text, size_t length) {
  return (char *)memcpy(at, text, length) + length;
}

static char *put_decimal(char *at, uint64_t value) {
  size_t digits = 1;
  for (uint64_t bound = 10; digits < 20 && value >= bound; bound *= 10) digits++;
  for (size_t i = digits; i--; value /= 10) at[i] = (char)('0' + value % 10);
  return at + digits;
}

static char *put_hex(char *at, uint64_t value) {
  size_t digits = (size_t)(67 - __builtin_clzll(value | 1)) / 4;
  for (size_t i = digits; i--; value >>= 4) at[i] = "0123456789abcdef"[value & 15];
  return at + digits;
}

static char *put_microseconds(char *at, uint64_t ns) {
  at = put_decimal(at, ns / 1000);
  /* The leading 1 keeps the zeros, and then gives way to the point. */
  char *end = put_decimal(at, 1000 + ns % 1000);
  *at = '.';
  return end;
}

static char *put_library(char *at, uint8_t library) {
  if (library >= LIBRARIES_MAX) library = 0;
  struct fragment *name = &file.libraries[library];
  if (!name->length) {
    struct json json = {.buffer = name->text, .size = sizeof name->text};
    trace_add_library(&json, NULL, library);
    name->length = json.length;
  }
  return put(at, name->text, name->length);
}

static char *put_block_event(char *at, const struct trace_record *record) {
  if (record->type == RECORD_ALLOCATE)
    at = PUT(at, "{\"name\":\"allocate\",\"ph\":\"i\",\"ts\":");
  else
    at = PUT(at, "{\"name\":\"free\",\"ph\":\"i\",\"ts\":");
  at = put_microseconds(at, since_origin(record->ns));
  at = put(at, file.process.text, file.process.length);
  at = put_decimal(at, record->device + 1U);
  at = put_decimal(PUT(at, ",\"args\":{\"bytes\":"), record->bytes);
  at = put_library(PUT(at, ",\"library\":"), record->library);
  at = put_hex(PUT(at, ",\"address\":\"0x"), record->address);
  if (record->type == RECORD_FREE) return PUT(at, "\"}}");
  if (record->kind == TRACE_PLAIN) return PUT(at, "\",\"kind\":\"plain\"}}");
  if (record->kind == TRACE_ORDERED) return PUT(at, "\",\"kind\":\"ordered\"}}");
  return PUT(at, "\",\"kind\":\"mapped\"}}");
}

static void finish(const char *reason) {
  char line[LAST_LINE_MAX];
  struct json json = {.buffer = line, .size = sizeof line - 2};
  trace_begin_event(&json, "end", "i", -1, clock_now());
  json_object(&json, "args");
  json_string(&json, "reason", reason);
  json_object_end(&json);
  json_object_end(&json);
  output_write(&output, line, (size_t)(PUT(line + json.length, "]\n") - line));
  output_close(&output);
}

static bool stop_at_cap(size_t length) {
  if (!output_write(&output, file.text, length)) return false;
  log_line(LOG_LEVEL_WARN,
           "the trace reached its cap of %s and ends here; GPUSHIM_TRACE_MAX sets it",
           size_text(file.cap).text);
  finish("cap");
  return false;
}

bool trace_file_write(const struct trace_record *records, size_t count) {
  size_t length = 0;
  for (size_t i = 0; i < count; i++) {
    char *at = file.text + length;
    if (records[i].type == RECORD_TEXT) {
      at = put(at, (const char *)&records[i + 1], records[i].bytes);
      i += records_for_text(records[i].bytes);
    } else {
      at = put_block_event(at, &records[i]);
    }
    size_t longer = (size_t)(PUT(at, ",\n") - file.text);
    if (file.cap && output.size + longer + LAST_LINE_MAX > file.cap) return stop_at_cap(length);
    length = longer;
    if (length + TRACE_LINE_MAX + 2 <= TEXT_SIZE) continue;
    if (!output_write(&output, file.text, length)) return false;
    length = 0;
  }
  return !length || output_write(&output, file.text, length);
}

/* A percentage is of the room on the disk. */
static uint64_t choose_cap(void) {
  struct statvfs disk = {0};
  if (options.trace_max.is_share) (void)fstatvfs(output.descriptor, &disk);
  return amount_bytes(options.trace_max, (uint64_t)disk.f_bavail * disk.f_frsize);
}

static bool write_first_line(void) {
  struct json json = {.buffer = file.text + 1, .size = TEXT_SIZE - 3};
  file.text[0] = '[';
  trace_begin_event(&json, "start", "i", -1, file.origin);
  json_object(&json, "args");
  output_identify(&output, &json, "gpushim-trace", TRACE_VERSION);
  json_number(&json, "unix_us", unix_now() / 1000);
  json_number(&json, "cap", file.cap);
  process_describe(&json);
  json_object_end(&json);
  json_object_end(&json);
  return output_write(&output, file.text,
                      (size_t)(PUT(json.buffer + json.length, ",\n") - file.text));
}

bool trace_file_open(void) {
  output_configure(&output, "GPUSHIM_TRACE", options.trace);
  if (!file.text && !(file.text = malloc(TEXT_SIZE))) return output_fail(&output, strerror(ENOMEM));
  if (!output_create(&output)) return false;
  file.cap = choose_cap();
  file.origin = clock_now();
  file.pid = (uint64_t)getpid();
  file.process.length = (size_t)snprintf(file.process.text, sizeof file.process.text,
                                         ",\"pid\":%ld,\"tid\":", (long)getpid());
  if (!write_first_line() || !output_publish(&output)) return false;
  log_line(LOG_LEVEL_INFO, "tracing to %s, with a cap of %s",
           *output.path ? output.path : output.wanted,
           file.cap ? size_text(file.cap).text : "none");
  return true;
}

bool trace_file_has_reader(void) { return !S_ISREG(output.file.st_mode); }

void trace_file_close(void) { finish("exit"); }

void trace_file_after_fork(void) {
  output_after_fork(&output);
  for (size_t i = 0; i < LIBRARIES_MAX; i++) file.libraries[i].length = 0;
}
