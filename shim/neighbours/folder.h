/* Records as files. No link is followed, nothing blocks, and only files with a record's name are
 * ever opened or removed.
 *
 * Liveness is a POSIX record lock, the kind that a forked child does not inherit. Its price is that
 * closing any descriptor of a file drops the lock, so a process never opens its own records. */
#pragma once

#include "shim/neighbours/record.h"

#include <limits.h>
#include <sys/stat.h>

/* A scan reads no more names than this. */
enum { FOLDER_ENTRIES_MAX = 65536 };

struct folder {
  char path[PATH_MAX]; /* absolute, unless there is a refusal */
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

/* Seals and writes the record, first creating the file if it is not, or is no longer, there. The
 * folder must exist. Returns null or the cause. */
const char *folder_write(const struct folder *folder, const struct record_key *key,
                         struct record_file *file, struct record *record);

/* False once the file has been removed. */
bool folder_still_has(const struct record_file *file);

void folder_remove(const struct folder *folder, const struct record_key *key);
void folder_close(struct record_file *file);

/* A record's bell is a futex on the file's first word, which never changes. Only the kernel reads
 * the mapping, so a file that is cut short raises no signal. All zero is no bell. */
struct bell {
  void *word;
  struct stat file;
};

/* Makes the bell that of this file, if it is open. */
void bell_attach(struct bell *bell, const struct record_file *file);
/* Sleeps for this long. True if a scan has rung before that. Needs no lock. */
bool bell_wait(const struct bell *bell, uint64_t ns);

struct scan {
  const uint8_t *uuid; /* only this card; null for all */
  unsigned kinds;      /* only these RECORD_BITs; 0 for all */
  uint64_t process;    /* only this one's; 0 for all */
  bool rings;          /* the bell of each live record */
  bool keep_dead;      /* visit the records of dead processes, instead of removing them */
  bool remove_damaged; /* those that no process holds */
  uint64_t self;       /* the process whose records are left alone */
  void (*visit)(void *context, const struct record_key *key, const struct record *record);
  void *context;
  size_t damaged; /* counted by the scan */
};

/* Returns null, or why the folder cannot be read. A missing folder is an empty one. Records of
 * another version are passed over, like processes without gpushim. */
const char *folder_scan(const struct folder *folder, struct scan *scan);
