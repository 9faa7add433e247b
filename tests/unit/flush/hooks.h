/* A stand-in for the library: the real flush, attribution and API code behind hooks on a card that
 * is only a number. A relay calls the next link of a chain, so copies of one small library under
 * real file names make any stack. */
#pragma once

#include "shim/frameworks/callers.h"

#include <stdbool.h>
#include <stdint.h>

struct link {
  int (*call)(const struct link *next, uint64_t bytes);
};

#pragma GCC visibility push(default)
int relay(const struct link *next, uint64_t bytes);
int relay_on_a_thread(int (*hook)(const struct link *, uint64_t), int bytes);

/* Ends of chains. The first two return 1 if the card had room, at once or after a flush. */
int hook_allocate(const struct link *next, uint64_t bytes);
int hook_load_module(const struct link *next, uint64_t bytes);
int hook_library(const struct link *next, uint64_t bytes); /* the caller's id */

void hook_free(uint64_t bytes);
const char *hook_library_name(int id);
const struct requester *hook_last_requester(void);
bool hook_last_asked(void);
bool hook_entered(void); /* this thread is a helper, and `enter` has run on it */
int hook_helpers_started(void);
void hook_configure(uint64_t room, int device, bool flush);
#pragma GCC visibility pop
