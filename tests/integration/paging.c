/* x */
#include "tests/support/harness/segment.h"
