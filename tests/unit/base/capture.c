#include "tests/unit/base/capture.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "/tmp/gpushim-unit-XXXXXX";

void capture_start(void) {
  cr_assert(mkdtemp(folder) && chdir(folder) == 0);
  int descriptor = open("stderr", O_WRONLY | O_CREAT | O_APPEND, 0600);
  cr_assert(descriptor >= 0 && dup2(descriptor, STDERR_FILENO) == STDERR_FILENO);
  close(descriptor);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
  (void)status, (void)type, (void)walk;
  return remove(path);
}

void capture_stop(void) { nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }

const char *contents(const char *path) {
  static char text[1 << 16];
  FILE *file = fopen(path, "r");
  if (!file) return "";
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}
