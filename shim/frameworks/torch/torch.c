/* PyTorch. Its allocator asks under its lock, empties its cache after a failure, and tries once
 * more without letting go of the lock in between. */
#include "shim/frameworks/torch/torch.h"

#include "shim/frameworks/catches.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/frameworks/torch/c10.h"
#include "shim/options/options.h"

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

static bool will_retry(const struct attempt *attempt) {
  return !attempt->earlier && !framework_ask(attempt->requester, "torch_gives_up", 0);
}

/* Its Python module catches the error too, but only to translate it. */
static bool catches_its_error(void) {
  return stack_catches("N3c1016OutOfMemoryErrorE", "libtorch_python");
}

/* Reading its settings takes the lock that the requester still holds. */
static void defragment(void) {
  static struct errand errand = {.function = "expand_torch"};
  if (options.flush == TOGGLE_ON) (void)python_send_errand(&errand, 0);
}

static void empty_on_main_thread(void) { (void)python_call_native("torch._C", "_cuda_emptyCache"); }

const struct framework_traits torch_traits = {
    .name = "PyTorch",
    .files = (const struct known_file[]){{"libc10_cuda[.-]*", ROLE_ALLOCATOR, NULL}, {0}},
    .retries = retries,
    .will_retry = will_retry,
    .catches_its_error = catches_its_error,
    .empty = "empty_torch",
    .empty_without_gil = c10_empty_cache,
    .empty_on_main_thread = empty_on_main_thread,
    .builds_segments = true,
    .garbage = "garbage_in_torch",
    .defragment = defragment,
    .for_fit = (const struct setting[]){{"PYTORCH_ALLOC_CONF", "expandable_segments:True"},
                                        {"PYTORCH_CUDA_ALLOC_CONF", NULL},
                                        {0}},
};
