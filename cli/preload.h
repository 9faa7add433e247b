/* LD_PRELOAD, which the loader splits at every blank and colon, with no way to quote them. */
#pragma once

#include <stdbool.h>

#define PRELOAD_SEPARATORS " :"

bool preload_can_name(const char *path);

/* Whether an entry is some copy of the library. */
bool preload_is_ours(const char *entry);

/* Puts the library after the entries that are there, in place of any other copy of it. A path that
 * cannot be named gets a link in `scratch`, which may be null. If that fails, says why. */
bool preload_add(const char *library, const char *scratch);
