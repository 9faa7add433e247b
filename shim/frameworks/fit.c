/* What GPUSHIM_MODE=fit sets for the frameworks. They read their variables when they are imported,
 * which may be before the library starts. */
#include "shim/frameworks/framework.h"
#include "shim/options/options.h"

#include <stdlib.h>

__attribute__((constructor)) static void prepare_frameworks(void) {
  if (!getenv("GPUSHIM_MODE") && !getenv("GPUSHIM_CARD")) return;
  struct options parsed;
  options_read(&parsed);
  for (enum framework framework = 0; parsed.mode == MODE_FIT && framework < FRAMEWORKS; framework++)
    if (framework_traits(framework)->prepare_fit) framework_traits(framework)->prepare_fit();
}

void frameworks_review_fit(void) {
  for (enum framework framework = 0; options.mode == MODE_FIT && framework < FRAMEWORKS;
       framework++)
    if (framework_traits(framework)->review_fit) framework_traits(framework)->review_fit();
}
