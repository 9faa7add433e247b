/* An expandable segment is 9/8 as long as the card that the CUDA runtime reports, and PyTorch
 * crashes if it gets the pages for a longer tensor. Bare, the card runs out first. So those pages
 * are refused, and for the retry, which makes a new segment, PyTorch is told of a larger card.
 *
 * Nothing else is told, and segments are not long from the start, since each stream and pool has
 * its own and the addresses would run out. These are the traits of the same names. */
#pragma once

#include <stdint.h>

uint64_t torch_segment_bound(void);
void torch_lengthen_segment(uint64_t bytes);
