/* The library's options as the command sees them: as flags, and in the environment. */
#pragma once

#include "shim/options/options.h"

#define OPTION_PREFIX "GPUSHIM_"

struct flag_text {
  char text[64];
};

/* GPUSHIM_DRAIN_TIMEOUT is --drain-timeout. */
struct flag_text flag_of(const struct option_row *row);

/* Fills `options` as the library will, without its warnings and without redirecting the log. */
void settings_load(void);
