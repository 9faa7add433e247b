#include "cli/scratch.h"

#include "cli/preload.h"
#include "cli/text.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

char *scratch_create(void) {
  const char *const bases[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
  for (size_t i = 0; i < sizeof bases / sizeof *bases; i++) {
    if (!bases[i] || *bases[i] != '/' || !preload_can_name(bases[i])) continue;
    char *folder = format("%s/gpushim-run-XXXXXX", bases[i]);
    if (mkdtemp(folder)) return folder;
    free(folder);
  }
  return NULL;
}

void scratch_remove(char *folder) {
  if (!folder) return;
  DIR *entries = opendir(folder);
  if (entries) {
    for (const struct dirent *entry; (entry = readdir(entries));)
      unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
  }
  rmdir(folder);
  free(folder);
}
