/* The check of --card before a job starts. */
#pragma once

#include <stdbool.h>

/* False, once that has been said, if the host cannot back GPUSHIM_CARD for a visible card. Whatever
 * is wrong with the driver is left for the job to find. */
bool card_is_backed(void);
