/* LD_PRELOAD, which the loader splits at every blank and colon, with no way to quote them. */
#pragma once

#include <stdbool.h>

#define PRELOAD_SEPARATORS " :"

bool preload_can_name(const char *path);

/* Whether an entry is some copy of the library. */
bool preload_is_ours(const char *entry);

/* Appends the library to LD_PRELOAD, and removes any other copy of it. If the path has a blank or a
 * colon, a symbolic link in the folder `scratch` is named instead. False, after printing why, if
 * that link cannot be made or `scratch` is null. */
bool preload_add(const char *library, const char *scratch);
