/* Private to this folder: the process's identity, the shared folder, and the lock over all of the
 * module's state. */
#pragma once

#include "shim/base/scope.h"
#include "shim/neighbours/folder.h"

/* Hold it for each call below, except the three that run in the child of a fork. */
extern pthread_mutex_t neighbours_lock;

const struct folder *shared_folder(void);

/* A number that tells this process from any other, even one with the same pid. Never 0. */
uint64_t self_identity(void);

/* Scans the shared folder, passing over this process's own records. */
const char *scan_others(struct scan *scan);

/* Initialises a key with a new serial, and a record of this process with no counters. `card` may be
 * null. */
void self_describe(enum record_kind kind, const struct card *card, struct record_key *key,
                   struct record *record);

/* The parts of neighbours_finish and neighbours_after_fork that host_room.c, publish.c and queue.c
 * supply. */
void host_room_finish(void);
void host_room_after_fork(void);
void publish_after_fork(void);
void queue_after_fork(void);
