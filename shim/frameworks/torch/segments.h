/* PyTorch's expandable segment is an address range 9/8 as long as the card that the CUDA runtime
 * reports. PyTorch crashes if it gets the pages for a longer tensor; bare, the card runs out first.
 * So gpushim refuses those pages. PyTorch's retry then makes a new segment, and for that one
 * cudaGetDeviceProperties reports a larger card.
 *
 * No other caller sees that size. Segments are not made long from the start, since each stream and
 * each of PyTorch's pools has its own, and addresses would run out. framework.h describes these
 * functions, as `segment_bound` and `lengthen_segment`. */
#pragma once

#include <stdint.h>

uint64_t torch_segment_bound(void);
void torch_lengthen_segment(uint64_t bytes);
