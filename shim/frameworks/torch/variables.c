#include "shim/frameworks/torch/variables.h"

#include "shim/frameworks/torch/c10.h"
#include "shim/frameworks/torch/torch.h"

#include <stdlib.h>
#include <string.h>

/* If both variables are set, PyTorch uses OLD_NAME, even when it is empty. OLD_NAME is also the
 * only one that PyTorch 2.9 and earlier, vLLM and torch_memory_saver read. */
#define OLD_NAME "PYTORCH_CUDA_ALLOC_CONF"
#define NEW_NAME "PYTORCH_ALLOC_CONF"

/* PyTorch ignores the blank, which tells our value from a user's, in a child process too. */
#define EXPANDABLE "expandable_segments:True "

/* All of PyTorch's backends are in one library, and it chooses among them by these variables.
 *
 * Older releases take even "0" for uncached, and then fail as they do bare. The opposite guess
 * would make a current release wait, spill or be reported where its own retry succeeds. */
bool torch_has_cache(void) {
  const char *uncached = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  if (uncached && *uncached && strcmp(uncached, "0") != 0) return false;
  const char *settings = getenv(OLD_NAME);
  if (!settings) settings = getenv(NEW_NAME);
  return !settings || !strstr(settings, "cudaMallocAsync");
}

/* A script or a launcher may have set the new name since, and ours would hide it. But PyTorch reads
 * its backend when it is loaded, and aborts if it finds another later. */
void torch_review_fit(void) {
  const char *old = getenv(OLD_NAME);
  const char *chosen = getenv(NEW_NAME);
  if (old && chosen && !strcmp(old, EXPANDABLE) && !(strstr(chosen, "backend") && c10_address()))
    (void)unsetenv(OLD_NAME);
}

void torch_prepare_fit(void) {
  torch_review_fit();
  if (!getenv(NEW_NAME)) (void)setenv(OLD_NAME, EXPANDABLE, false);
}
