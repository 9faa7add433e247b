/* The card's free and total bytes as the program is told them. Idle bytes count as free, and the
 * total follows GPUSHIM_LIMIT or GPUSHIM_CARD, so a program that sizes itself uses what it can
 * get. */
#pragma once

#include <stdint.h>

/* The size that programs are told for a card of `total` bytes. */
uint64_t sizing_total(int ordinal, uint64_t total);
