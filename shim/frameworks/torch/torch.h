/* What the files of this folder share. The rest of the library asks through framework.h. */
#pragma once

#include <stdbool.h>

/* Whether the environment leaves PyTorch with its own caching allocator. */
bool torch_has_cache(void);

/* What `prepare_torch` in the script says of the request that is failing. */
enum { TORCH_GIVES_UP = 1, TORCH_UNLOCKS = 2 };
