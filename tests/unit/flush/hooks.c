#include "tests/unit/flush/hooks.h"

#include "shim/base/tasks.h"
#include "shim/cuda/cards.h"
#include "shim/hooks/api.h"
#include "shim/options/options.h"
#include "shim/rescue/flush.h"

#include <pthread.h>
#include <stdatomic.h>

static _Atomic uint64_t card_room;
static int card_device;
static atomic_int helpers_started;
static _Thread_local struct requester last_requester;
static _Thread_local bool last_asked;
static _Thread_local void *context;

static bool take(uint64_t bytes) {
  uint64_t room = card_room;
  while (room >= bytes)
    if (atomic_compare_exchange_weak(&card_room, &room, room - bytes)) return true;
  return false;
}

static void enter(void *handle) {
  context = handle;
  helpers_started++;
}

static int climb(uint64_t bytes, uint64_t known_bytes) {
  if (take(bytes)) return 1;
  last_requester = requester_find();
  last_asked = options.flush == TOGGLE_ON &&
               flush_caches(&last_requester, card_device, known_bytes, NULL, enter, &card_device);
  return last_asked && take(bytes);
}

int hook_allocate(const struct link *next, uint64_t bytes) {
  (void)next;
  return climb(bytes, bytes);
}

int hook_load_module(const struct link *next, uint64_t bytes) {
  (void)next;
  return climb(bytes, 0);
}

int hook_library(const struct link *next, uint64_t bytes) {
  (void)next;
  (void)bytes;
  return library_of_caller(__builtin_return_address(0), __builtin_frame_address(0));
}

void hook_free(uint64_t bytes) {
  card_room += bytes;
  flush_progress();
}

const char *hook_library_name(int id) { return library_name((uint8_t)id); }
const struct requester *hook_last_requester(void) { return &last_requester; }
bool hook_last_asked(void) { return last_asked; }
bool hook_entered(void) { return task_is_this_thread() && context == &card_device; }
int hook_helpers_started(void) { return helpers_started; }

static void set_up(void) {
  options_load();
  pthread_atfork(NULL, NULL, flush_after_fork);
  pthread_atfork(NULL, NULL, callers_after_fork);
}

void hook_configure(uint64_t room, int device, bool flush) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  card_room = room;
  card_device = device;
  options.flush = flush ? TOGGLE_ON : TOGGLE_OFF;
}

/* Only device 1 is in use. Its counters are 1, 2, 3... in the order of their list. */
bool device_describe(int ordinal, struct card *card, struct counters *counters) {
  *card = (struct card){.ordinal = ordinal};
  uint64_t value = 0;
#define X(name, unit, help) counters->name = ++value;
  COUNTERS(X)
#undef X
  return ordinal == 1;
}

uint64_t device_trim(int ordinal) { return (uint64_t)((int64_t)ordinal + 100); }

uint64_t device_compact(int ordinal) { return device_trim(ordinal); }

/* There is no driver, and so no context to wait for. */
struct context;
struct context *contexts(void) {
  return NULL;
}

int backend_context_await(struct context *which, uint64_t deadline) {
  (void)which;
  (void)deadline;
  return 0;
}
