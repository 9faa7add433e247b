/* Attribution at its limits: the budget for stack walks. The program is linked to a relay that has
 * the CUDA runtime's name. */
#include "tests/support/harness/case.h"
#include "tests/unit/flush/hooks.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

static const struct link to_library[] = {{hook_library}}, to_allocate[] = {{hook_allocate}};

static bool named(int id, const char *name) { return strcmp(hook_library_name(id), name) == 0; }

__attribute__((noinline)) static int call_at_depth(size_t depth) {
  volatile char padding[depth * 64 + 1];
  padding[0] = 0;
  return relay(to_library, 0) + padding[0];
}

static void *call_from_a_thread(void *unused) {
  EXPECT(named(call_at_depth(0), "callers"));
  return unused;
}

CASE(stack_walks_have_a_budget, LINKED) {
  hook_configure(0, 0, true);
  errno = EDOM;
  EXPECT(named(relay(to_library, 0), "callers") && named(hook_library(NULL, 0), "callers"));
  EXPECT(!relay(to_allocate, 1) && strcmp(hook_last_requester()->library, "callers") == 0);
  EXPECT(errno == EDOM);
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, call_from_a_thread, NULL) == 0);
  pthread_join(thread, NULL);

  /* A known route needs no walk, so it never runs into the budget. */
  for (int i = 0; i < 1000000; i++) EXPECT(named(call_at_depth(0), "callers"));

  /* More routes than the cache holds do. */
  int fallbacks = 0;
  for (size_t i = 0; i < 1000000; i++) {
    int id = call_at_depth(i % 4096);
    fallbacks += named(id, "libcudart");
    EXPECT(named(id, "libcudart") || named(id, "callers"));
  }
  EXPECT(fallbacks > 500000);
}
