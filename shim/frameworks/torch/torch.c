/* PyTorch. Its allocator asks under its lock, empties its cache after a failure, and tries once
 * more without letting go of the lock in between. */
#include "shim/frameworks/torch/torch.h"

#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/frameworks/torch/c10.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* All of PyTorch's backends are in one library, and it chooses among them by these variables.
 *
 * Older releases take even "0" for uncached, and then fail as they do bare. The opposite guess
 * would make a current release wait, spill or be reported where its own retry succeeds. */
bool torch_has_cache(void) {
  const char *uncached = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  if (uncached && *uncached && strcmp(uncached, "0") != 0) return false;
  const char *settings = getenv("PYTORCH_CUDA_ALLOC_CONF");
  if (!settings) settings = getenv("PYTORCH_ALLOC_CONF");
  return !settings || !strstr(settings, "cudaMallocAsync");
}

static bool retries(const struct requester *requester) {
  (void)requester;
  return torch_has_cache();
}

/* What prepare_torch said at the first try of this thread's request, and whether it was to unlock.
 */
static _Thread_local bool may_have_unlocked __attribute__((tls_model("initial-exec")));
static _Thread_local unsigned prepared __attribute__((tls_model("initial-exec")));

static bool will_retry(const struct attempt *attempt) {
  if (attempt->earlier) return false;
  may_have_unlocked |= !attempt->takes_pages;
  prepared = framework_ask(attempt->requester, "prepare_torch",
                           attempt->takes_pages ? 0 : (uint64_t)pthread_self());
  return !(prepared & TORCH_GIVES_UP);
}

/* PyTorch reads the setting before each cudaMalloc, so it may change during one. */
static void settle(void) {
  if (may_have_unlocked)
    (void)framework_ask(&(struct requester){0}, "relock_torch", (uint64_t)pthread_self());
  may_have_unlocked = false;
}

/* A tensor's finaliser takes the allocator's lock. That is free only around a cudaMalloc that began
 * after prepare_torch, and never around the pages of an expandable segment. */
static const char *collector(const struct attempt *attempt) {
  bool is_unlocked = attempt->earlier && !attempt->takes_pages && prepared & TORCH_UNLOCKS;
  return is_unlocked ? "collect_torch" : NULL;
}

static const char *defragment(const struct requester *requester) {
  return framework_ask(requester, "expand_torch", 0) ? "it uses expandable segments from now on"
                                                     : NULL;
}

static void empty_on_main_thread(void) { (void)python_call_native("torch._C", "_cuda_emptyCache"); }

const struct framework_traits torch_traits = {
    .name = "PyTorch",
    .files = (const struct known_file[]){{"libc10_cuda[.-]*", ROLE_ALLOCATOR, NULL}, {0}},
    .retries = retries,
    .will_retry = will_retry,
    .settle = settle,
    .empty = "empty_torch",
    .empty_without_gil = c10_empty_cache,
    .empty_on_main_thread = empty_on_main_thread,
    .asks_under_lock = true,
    .builds_segments = true,
    .collector = collector,
    .defragment = defragment,
    .for_fit = (const struct setting[]){{"PYTORCH_ALLOC_CONF", "expandable_segments:True"},
                                        {"PYTORCH_CUDA_ALLOC_CONF", NULL},
                                        {0}},
};
