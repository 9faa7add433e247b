#include "shim/frameworks/framework.h"

#include "shim/base/clock.h"
#include "shim/base/kernel.h"
#include "shim/base/scope.h"
#include "shim/frameworks/python.h"
#include "shim/options/options.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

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
  question->answer = python_call(question->function, question->argument);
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

/* Any thread but the main one may be working for another, as autograd's does. */
enum readiness framework_readiness(const struct requester *requester) {
  KEEP_ERRNO;
  const struct framework_traits *traits = framework_traits(requester->framework);
  if (traits->catches_its_error && traits->catches_its_error()) return READINESS_INTERNAL;
  uint64_t thread = kernel_is_main_thread() ? (uint64_t)pthread_self() : 0;
  return (enum readiness)framework_ask(requester, "readiness", thread);
}

enum view framework_view_of_card(void) {
  struct requester requester = requester_find();
  enum view view = VIEW_PLAIN;
  for (enum framework framework = 0; !view && framework < FRAMEWORKS; framework++)
    if (framework_traits(framework)->view_of_card)
      view = framework_traits(framework)->view_of_card(&requester);
  return view;
}
