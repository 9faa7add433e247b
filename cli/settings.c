#include "cli/settings.h"

#include <string.h>

struct flag_text flag_of(const struct option_row *row) {
  struct flag_text flag = {"--"};
  const char *name = row->name + strlen(OPTION_PREFIX);
  for (size_t i = 2; *name && i < sizeof flag.text - 1; name++)
    flag.text[i++] = (char)(*name == '_' ? '-' : value_lower(*name));
  return flag;
}
