#include "cli/preload.h"

#include "cli/installation.h"
#include "cli/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool preload_can_name(const char *path) { return !strpbrk(path, PRELOAD_SEPARATORS); }

bool preload_is_ours(const char *entry) {
  return strncmp(basename(entry), LIBRARY_NAME, strlen(LIBRARY_NAME)) == 0;
}

/* Last, because a sanitizer's runtime refuses to start unless it is first. */
static void append(const char *library) {
  const char *existing = getenv("LD_PRELOAD");
  char *entries = format("%s", existing ? existing : "");
  char *kept = format("%s", "");
  char *rest = entries;
  for (const char *entry; (entry = strsep(&rest, PRELOAD_SEPARATORS));) {
    if (!*entry || preload_is_ours(entry)) continue;
    char *longer = format("%s%s:", kept, entry);
    free(kept);
    kept = longer;
  }
  char *value = format("%s%s", kept, library);
  setenv("LD_PRELOAD", value, 1);
  free(value);
  free(kept);
  free(entries);
}

bool preload_add(const char *library, const char *scratch) {
  if (preload_can_name(library)) {
    append(library);
    return true;
  }
  char *link = scratch ? format("%s/" LIBRARY_NAME, scratch) : NULL;
  bool is_linked = link && symlink(library, link) == 0;
  if (is_linked)
    append(link);
  else
    say("LD_PRELOAD cannot hold \"%s\", which has a blank or a colon, and no link to it could be "
        "made; set TMPDIR to a folder that you can write to",
        library);
  free(link);
  return is_linked;
}
