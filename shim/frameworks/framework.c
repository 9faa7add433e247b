#include "shim/frameworks/framework.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/frameworks/python.h"
#include "shim/options/options.h"

#include <string.h>

#define ASK_TIMEOUT (CLOCK_SECOND / 4)
#define ASK_BACKOFF_TIMEOUT (CLOCK_SECOND / 10)

const struct framework_traits *framework_traits(enum framework framework) {
  static const struct framework_traits none;
  static const struct framework_traits *const all[FRAMEWORKS] = {[FRAMEWORK_NONE] = &none,
                                                                 [FRAMEWORK_TORCH] = &torch_traits,
                                                                 [FRAMEWORK_CUPY] = &cupy_traits,
                                                                 [FRAMEWORK_NUMBA] = &numba_traits,
                                                                 [FRAMEWORK_JAX] = &jax_traits};
  return all[framework];
}

const char *framework_name(enum framework framework) { return framework_traits(framework)->name; }

enum framework framework_of_library(uint8_t id) {
  for (enum framework framework = FRAMEWORK_NONE + 1; framework < FRAMEWORKS; framework++)
    if (!strcmp(library_name(id), framework_name(framework))) return framework;
  return FRAMEWORK_NONE;
}

struct question {
  const char *function;
  uint64_t argument;
  unsigned answer;
};

static void ask(void *data) {
  struct question *question = data;
  /* A finaliser may want the requester's locks. And Python 3.11 lists frames under a lock that a
   * collection may want, and keeps the GIL. */
  question->answer = python_call(question->function, question->argument, true);
}

unsigned framework_ask(const struct requester *requester, const char *function, uint64_t argument) {
  if (options.flush == TOGGLE_OFF || task_is_this_thread()) return 0;
  KEEP_ERRNO;
  enum gil gil = python_gil(requester->from_binding);
  if (gil != GIL_NOT_HELD && gil != GIL_RELEASABLE) return 0;
  static struct task_slot slot;
  struct question question = {function, argument, 0};
  struct task task = {&slot,
                      ask,
                      &question,
                      sizeof question,
                      .timeout = ASK_TIMEOUT,
                      .backoff_timeout = ASK_BACKOFF_TIMEOUT};
  python_run_tasks(gil, &task, 1);
  return question.answer;
}
