/* Stores records as files in a folder. No link is followed, nothing blocks, and only files with a
 * record's name are ever opened or removed.
 *
 * A record is live while its writer holds an fcntl lock on the file, the kind of lock that a forked
 * child does not inherit. Closing any descriptor of the file drops such a lock, so a process never
 * opens its own records a second time. */
#pragma once

#include "shim/neighbours/record.h"

#include <limits.h>
#include <sys/stat.h>

/* A scan reads no more names than this. */
enum { FOLDER_ENTRIES_MAX = 65536 };

struct folder {
  char path[PATH_MAX]; /* absolute, unless `refusal` is set */
  const char *refusal; /* why the pattern gives no path, or null */
};

/* `pattern` is as in GPUSHIM_DIR; empty gives the user's runtime folder. */
void folder_locate(struct folder *folder, const char *pattern);

/* Makes the folder if it is missing. Returns null, or why records cannot be kept there. */
const char *folder_prepare(const struct folder *folder);

/* A record that this process writes. All zero is closed. */
struct record_file {
  bool is_open;
  int descriptor;
  struct stat created;
};

/* Checksums and writes the record, first creating the file if it is missing. The folder must exist.
 * Returns null, or the cause of the failure. */
const char *folder_write(const struct folder *folder, const struct record_key *key,
                         struct record_file *file, struct record *record);

/* False once the file has been removed. */
bool folder_still_has(const struct record_file *file);

void folder_remove(const struct folder *folder, const struct record_key *key);
void folder_close(struct record_file *file);

/* A bell lets another process wake a record's writer. It is a futex on the mapped file's first
 * word, which never changes. Only the kernel reads the mapping, so a truncated file raises no
 * SIGBUS. All zero is no bell. */
struct bell {
  void *word;
  struct stat file;
};

/* Moves the bell to this file. Does nothing if the file is not open. */
void bell_attach(struct bell *bell, const struct record_file *file);
/* Sleeps for up to `ns`. True if another process's scan rang the bell first. Needs no lock. */
bool bell_wait(const struct bell *bell, uint64_t ns);

struct scan {
  const uint8_t *uuid; /* only this card; null for all */
  unsigned kinds;      /* only these RECORD_BITs; 0 for all */
  uint64_t process;    /* only this process's records; 0 for all */
  bool rings;          /* ring the bell of each live record */
  bool keep_dead;      /* visit the records of dead processes, instead of removing them */
  bool remove_damaged; /* remove damaged records that no process has locked */
  uint64_t self;       /* the caller's identity; its own records are never opened */
  void (*visit)(void *context, const struct record_key *key, const struct record *record);
  void *context;
  size_t damaged; /* a result: how many damaged records the scan met */
};

/* Calls `scan->visit`, if set, for each good record that matches. Returns null, or why the folder
 * cannot be read; a missing folder counts as empty. Records of a version that record_parse cannot
 * read are skipped, as if their writers ran without gpushim. */
const char *folder_scan(const struct folder *folder, struct scan *scan);
