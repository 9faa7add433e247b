/* Sets the frameworks' environment variables for GPUSHIM_MODE=fit. A constructor does this, because
 * a framework reads its variables when it is imported, which may be before gpushim starts. */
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
