/* What a program sizes itself from: idle bytes count as free, and the card has the size of a limit
 * or of GPUSHIM_CARD. */
#pragma once

#include <stdint.h>

/* The size that programs are told for a card of `total` bytes. */
uint64_t sizing_total(int ordinal, uint64_t total);
