/* The format of a record and of its file name. A file holds one record and nothing else.
 *
 * Readers take no lock, so a record carries a checksum: a torn or damaged one is never used. */
#pragma once

#include "shim/base/clock.h"
#include "shim/base/counters.h"
#include "shim/base/host_memory.h"
#include "shim/neighbours/presence.h"

#include <stddef.h>

/* Raise this with any change to struct record or to the list of counters. */
enum { RECORD_VERSION = 4 };

/* No amount in a record is larger, so sums over a folder cannot overflow. */
#define RECORD_BYTES_MAX (UINT64_C(1) << 48)

enum record_kind {
  RECORD_USE,   /* a process's counters for a card */
  RECORD_WAIT,  /* a waiting thread */
  RECORD_HOST,  /* the host memory that a process has taken; its uuid is all zero */
  RECORD_SEEN,  /* a process has used CUDA; only in the summary's folder */
  RECORD_ASK,   /* one process asks another to make way */
  RECORD_CLAIM, /* room that others must leave to a process which is not in the queue */
  RECORD_KINDS
};

#define RECORD_BIT(kind) (1u << (kind))
#define RECORD_MAGIC "gpushim"

/* Unchanged counters are rewritten this often. That restores a record whose file was removed, and
 * shows that the process is not stopped. */
#define RECORD_REFRESH CLOCK_SECOND

struct ask_terms {
  uint64_t addressee; /* the identity of the process that is asked */
  uint64_t is_patient;
};

struct host_share {
  uint64_t pages, buffers;       /* bytes of each enum host_kind */
  uint64_t cgroups[CGROUPS_MAX]; /* the ids of the process's cgroups, then zeros */
};

struct record_key {
  uint8_t uuid[16];
  uint64_t process;
  uint64_t serial; /* tells one process's records apart */
  enum record_kind kind;
};

/* Has no padding, and is the same on every 64-bit machine of one byte order. */
struct record {
  char magic[8];
  uint64_t version; /* magic and version stay first in every version */
  uint64_t checksum;
  int32_t pid;
  int32_t ordinal;
  char command[32];
  union {
    char card_name[96];
    struct host_share host; /* in a RECORD_HOST */
  };
  uint64_t total;
  uint64_t limit;
  struct counters counters;
  uint64_t finished;  /* not 0: these are the counters at exit */
  uint64_t wanted;    /* bytes; only in a RECORD_WAIT, RECORD_CLAIM or RECORD_ASK */
  uint64_t joined_at; /* clock_now when the wait, claim or ask began */
  uint64_t polled_at; /* clock_now when a RECORD_USE, RECORD_WAIT or RECORD_CLAIM was written */
  union {
    struct presence presence; /* in a RECORD_USE */
    struct ask_terms ask;
  };
};

/* Whether a RECORD_USE was written recently, so that its process is not stopped. A time in the
 * future comes from a process with another clock, and counts as stale. */
static inline bool record_is_fresh(const struct record *record) {
  return clock_now() - record->polled_at < 5 * RECORD_REFRESH / 2;
}

enum record_state { RECORD_GOOD, RECORD_OTHER_VERSION, RECORD_DAMAGED };

struct record_name {
  char text[80];
};

struct record_name record_name(const struct record_key *key);

/* False for any name that record_name does not give. */
bool record_parse_name(const char *name, struct record_key *key);

/* Fills in the magic, the version and the checksum. */
void record_seal(struct record *record);

/* `record` is valid only for RECORD_GOOD. Reads at most sizeof *record bytes. */
enum record_state record_parse(const void *bytes, size_t size, struct record *record);
