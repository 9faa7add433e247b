/* This process among its neighbours, and the lock over all of the module's state. */
#pragma once

#include "shim/base/scope.h"
#include "shim/neighbours/folder.h"

/* Held for each of the calls below. */
extern pthread_mutex_t neighbours_lock;

const struct folder *shared_folder(void);

/* Tells this process from any other. */
uint64_t self_identity(void);

/* Scans the shared folder, passing over this process's own records. */
const char *scan_others(struct scan *scan);

/* A record of this process with no counters. `card` may be null. */
void self_describe(enum record_kind kind, const struct card *card, struct record_key *key,
                   struct record *record);

/* The parts of neighbours_finish and neighbours_after_fork. */
void host_room_finish(void);
void host_room_after_fork(void);
void publish_after_fork(void);
void queue_after_fork(void);
