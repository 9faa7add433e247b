/* GPUSHIM_CARD: a card that looks larger than it is, by as much as the host can back. */
#pragma once

#include <stdint.h>

/* The size to show for a card that has so many bytes for the job: GPUSHIM_CARD, or the card's own
 * if that is no smaller. 0 if the host cannot back the rest, with a line that gives the most that
 * it can. Reads the kernel's files. */
uint64_t shown_card_size(int ordinal, uint64_t total, uint64_t for_the_job);
