/* PyTorch's traits. Its allocator calls the driver under its own lock, empties its cache after a
 * failure, and tries once more without releasing the lock in between. */
#include "shim/frameworks/torch/torch.h"

#include "shim/frameworks/catches.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/frameworks/torch/c10.h"
#include "shim/frameworks/torch/descriptors.h"
#include "shim/frameworks/torch/segments.h"
#include "shim/frameworks/torch/variables.h"
#include "shim/options/options.h"

#include <pthread.h>
#include <string.h>

#define PYTHON_MODULE "libtorch_python"

static bool retries(const struct requester *requester) {
  (void)requester;
  return torch_has_cache();
}

static bool will_retry(const struct attempt *attempt) {
  return !attempt->earlier && !framework_ask(attempt->requester, "torch_gives_up", 0);
}

/* Its Python module catches the error too, but only to translate it. */
static bool catches_its_error(void) {
  return stack_catches("N3c1016OutOfMemoryErrorE", PYTHON_MODULE);
}

/* Reading its settings takes the lock that the requester still holds. */
static void defragment(void) {
  static struct errand errand = {.function = "expand_torch"};
  if (options.flush == TOGGLE_ON) (void)python_send_errand(&errand, 0);
}

static void empty_on_main_thread(void) { (void)python_call_native("torch._C", "_cuda_emptyCache"); }

static enum view view_of_card(const struct requester *requester) {
  /* Under cudnn.benchmark, the cudaMallocAsync backend asserts that the figures add up. */
  if (requester->framework == FRAMEWORK_TORCH)
    return requester->retries ? VIEW_PLAIN : VIEW_ADDS_UP;
  if (strcmp(requester->library, PYTHON_MODULE) != 0) return VIEW_PLAIN;
  /* torch.cuda.mem_get_info is a mere binding of the runtime's function. */
  const struct requester binding = {.from_binding = true};
  bool plans = framework_ask(&binding, "accelerate_is_planning", (uint64_t)pthread_self());
  return plans ? VIEW_WITH_HOST : VIEW_PLAIN;
}

const struct framework_traits torch_traits = {
    .name = "PyTorch",
    .files = (const struct known_file[]){{"libc10_cuda[.-]*", ROLE_ALLOCATOR, NULL}, {0}},
    .retries = retries,
    .will_retry = will_retry,
    .catches_its_error = catches_its_error,
    .empty = "empty_torch",
    .releasable = "releasable_in_torch",
    .empty_without_gil = c10_empty_cache,
    .empty_on_main_thread = empty_on_main_thread,
    .segment_bound = torch_segment_bound,
    .lengthen_segment = torch_lengthen_segment,
    .prepare_import = torch_prepare_import,
    .garbage = "garbage_in_torch",
    .defragment = defragment,
    .view_of_card = view_of_card,
    .prepare_fit = torch_prepare_fit,
    .review_fit = torch_review_fit,
};
