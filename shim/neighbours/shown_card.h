/* GPUSHIM_CARD makes a card look larger than it is, as far as host memory can back the
 * difference. */
#pragma once

#include <stdint.h>

/* The size in bytes to report for a card of `total` bytes, of which the job may use `for_the_job`:
 * the greater of GPUSHIM_CARD and `for_the_job`. If the host or GPUSHIM_SPILL cannot cover the
 * difference, it logs the largest size that would work and returns 0. Reads /proc and the
 * cgroups. */
uint64_t shown_card_size(int ordinal, uint64_t total, uint64_t for_the_job);
