/* Turns queued records into the lines of the trace file, up to its size cap. The caller serialises
 * calls. If trace_file_open or trace_file_write returns false, it has closed the file and logged
 * why. */
#pragma once

#include "shim/base/json.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The longest event, in bytes. Only the file's first event, "start", may be longer. */
enum { TRACE_LINE_MAX = 8192 };

enum record_type { RECORD_ALLOCATE, RECORD_FREE, RECORD_TEXT };

/* Allocations and frees are queued in this binary form, which costs the program's threads least.
 * Any other event is a RECORD_TEXT whose `bytes` is the length of its JSON. That text occupies the
 * next records_for_text(bytes) records of the queue. */
struct trace_record {
  uint64_t ns;
  uint64_t address;
  uint64_t bytes;
  uint8_t type;
  uint8_t device;
  uint8_t kind;
  uint8_t library;
};

static inline size_t records_for_text(size_t bytes) {
  return (bytes + sizeof(struct trace_record) - 1) / sizeof(struct trace_record);
}

bool trace_file_open(void);
/* Whether the trace goes to a pipe, a socket or a device, where a write can block. */
bool trace_file_has_reader(void);
bool trace_file_write(const struct trace_record *records, size_t count);
void trace_file_close(void);
void trace_file_after_fork(void);

/* These two may be called from any thread once the file is open. trace_begin_event leaves the
 * event's JSON object open; `device` is -1 for an event of the whole process. */
void trace_begin_event(struct json *json, const char *name, const char *phase, int device,
                       uint64_t ns);
void trace_add_library(struct json *json, const char *key, uint8_t library);
