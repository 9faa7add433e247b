/* Finds the library and the Python package from the path of this command. That works after `meson
 * install`, in a Python environment and in the build folder, even if the whole tree was moved. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define LIBRARY_NAME "libgpushim.so"

struct installation {
  char command[PATH_MAX];
  char library[PATH_MAX];
  char python[PATH_MAX];      /* a path, or a name to look for on PATH */
  char python_path[PATH_MAX]; /* the folder that holds the Python package; may be empty */
};

/* If the library is missing, says where it looked and returns false. */
bool installation_find(struct installation *installation);
