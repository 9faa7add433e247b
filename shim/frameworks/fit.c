/* What GPUSHIM_MODE=fit sets for the frameworks. They read their variables when they are imported,
 * which may be before the library starts. */
#include "shim/frameworks/framework.h"
#include "shim/options/options.h"

#include <stdlib.h>

/* A user who has set one of those without a value, or the same one, has chosen otherwise. */
static void adapt(const struct setting *settings) {
  for (const struct setting *setting = settings; setting->name; setting++)
    if (!setting->value && getenv(setting->name)) return;
  for (const struct setting *setting = settings; setting->name; setting++)
    if (setting->value) (void)setenv(setting->name, setting->value, false);
}

__attribute__((constructor)) static void adapt_frameworks(void) {
  if (!getenv("GPUSHIM_MODE")) return;
  struct options parsed;
  options_read(&parsed);
  for (enum framework framework = 0; parsed.mode == MODE_FIT && framework < FRAMEWORKS; framework++)
    if (framework_traits(framework)->for_fit) adapt(framework_traits(framework)->for_fit);
}
