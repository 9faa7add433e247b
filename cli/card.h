/* The check of --card before a job starts. */
#pragma once

#include <stdbool.h>

/* False, after printing why, if the host's memory or GPUSHIM_SPILL is too small to back
 * GPUSHIM_CARD on some visible card. True if the driver fails: the job will report that itself. */
bool card_is_backed(void);
