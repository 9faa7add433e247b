/* What the files of this folder share. The rest of the library asks through framework.h. */
#pragma once

#include <stdbool.h>

/* Whether the environment leaves PyTorch with its own caching allocator. */
bool torch_has_cache(void);
