/* Who ran out of memory: from the native stack, and from Python where that cannot tell. */
#include "shim/frameworks/callers.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/frameworks/objects.h"
#include "shim/frameworks/python.h"
#include "shim/options/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INSPECT_TIMEOUT (CLOCK_SECOND / 4)
#define INSPECT_BACKOFF_TIMEOUT (CLOCK_SECOND / 10)

struct reading {
  struct requester requester;
  struct object object; /* of the latest frame */
  bool named, passed_binding, passed_libc, from_interpreter;
};

static bool read_frame(const void *address, const void *stack, void *state) {
  (void)stack;
  struct reading *reading = state;
  struct requester *requester = &reading->requester;
  struct object *object = &reading->object;
  if (!object_holds(object, address) && !object_find(address, object))
    *object = (struct object){.name = "unknown"};
  if (object->role == ROLE_ALLOCATOR) requester->allocators |= FRAMEWORK_BIT(object->framework);
  if (reading->named) return true;

  if (object->role == ROLE_BINDING) reading->passed_binding = true;
  if (object->role == ROLE_LIBC) reading->passed_libc = true;
  if (object_wraps(object)) return true;
  reading->named = true;
  memcpy(requester->library, object->name, sizeof requester->library);
  if (object->role == ROLE_ALLOCATOR) requester->framework = object->framework;
  reading->from_interpreter = object->role == ROLE_INTERPRETER;
  /* Inside pthread_once, the runtime does hold a lock. */
  requester->from_binding = reading->passed_binding && !reading->passed_libc &&
                            (reading->from_interpreter || object->framework == FRAMEWORK_CUPY);
  return true;
}

/* All of PyTorch's backends are in one library, and it chooses among them by these variables.
 *
 * Older releases take even "0" for uncached, and then fail as they do bare. The opposite guess
 * would make a current release wait, spill or be reported where its own retry succeeds. */
static bool torch_retries(void) {
  const char *uncached = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  if (uncached && *uncached && strcmp(uncached, "0") != 0) return false;
  const char *settings = getenv("PYTORCH_CUDA_ALLOC_CONF");
  if (!settings) settings = getenv("PYTORCH_ALLOC_CONF");
  return !settings || !strstr(settings, "cudaMallocAsync");
}

struct inspection {
  pthread_t thread;
  unsigned seen;
};

static void inspect(void *data) {
  struct inspection *inspection = data;
  /* Python 3.11 lists frames under a lock that a collection may want, and keeps the GIL. */
  inspection->seen = python_call("inspect", (uint64_t)inspection->thread, true);
}

/* SEEN_ flags, or 0 if the interpreter cannot be asked. */
static unsigned ask_python(const struct requester *requester) {
  if (options.flush == TOGGLE_OFF || task_is_this_thread()) return 0;
  enum gil gil = python_gil(requester->from_binding);
  if (gil != GIL_NOT_HELD && gil != GIL_RELEASABLE) return 0;
  static struct task_slot slot;
  struct inspection inspection = {.thread = pthread_self()};
  struct task task = {&slot,
                      inspect,
                      &inspection,
                      sizeof inspection,
                      .timeout = INSPECT_TIMEOUT,
                      .backoff_timeout = INSPECT_BACKOFF_TIMEOUT};
  python_run_tasks(gil, &task, 1);
  return inspection.seen;
}

/* Numba's allocator is Python code, so its native stack is that of any user of a binding. */
static void recognise_numba(struct requester *requester) {
  unsigned seen = ask_python(requester);
  if (seen & SEEN_NUMBA)
    (void)snprintf(requester->library, sizeof requester->library, "%s",
                   framework_name(FRAMEWORK_NUMBA));
  if (!(seen & SEEN_NUMBA_ALLOCATOR)) return;
  requester->framework = FRAMEWORK_NUMBA;
  requester->allocators |= FRAMEWORK_BIT(FRAMEWORK_NUMBA);
  requester->retries = true;
}

struct requester requester_find(void) {
  KEEP_ERRNO;
  struct reading reading = {.requester.library = "unknown"};
  stack_walk(read_frame, &reading);
  struct requester *requester = &reading.requester;
  if (requester->framework == FRAMEWORK_TORCH)
    requester->retries = torch_retries();
  else if (requester->framework == FRAMEWORK_CUPY)
    requester->retries = !(ask_python(requester) & SEEN_CUPY_WITHOUT_POOL);
  else if (reading.from_interpreter && objects_frameworks() & FRAMEWORK_BIT(FRAMEWORK_NUMBA))
    recognise_numba(requester);
  return *requester;
}
