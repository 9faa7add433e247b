/* The library's options as the command's flags. */
#pragma once

#include "shim/options/options.h"

#define OPTION_PREFIX "GPUSHIM_"

struct flag_text {
  char text[64];
};

/* GPUSHIM_DRAIN_TIMEOUT is --drain-timeout. */
struct flag_text flag_of(const struct option_row *row);
