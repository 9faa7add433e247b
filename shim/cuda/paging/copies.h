/* Each function adds to `usage` the bytes that a copy, a memset or a stream memory operation uses.
 * Any pointer but `usage` may be null, and then adds nothing: the driver will refuse that call. */
#pragma once

#include "shim/cuda/paging/usage.h"

void copies_read_2d(struct usage *usage, const CUDA_MEMCPY2D *copy);
void copies_read_3d(struct usage *usage, const CUDA_MEMCPY3D *copy);
void copies_read_peer(struct usage *usage, const CUDA_MEMCPY3D_PEER *copy);
void copies_read_batch(struct usage *usage, const CUdeviceptr *to, const CUdeviceptr *from,
                       const size_t *bytes, size_t count);
void copies_read_boxes(struct usage *usage, const struct box_copy *copies, size_t count);
void copies_read_fabric(struct usage *usage, const struct fabric_copy *copies, size_t count);
void copies_read_decompressions(struct usage *usage, const struct decompression *list,
                                size_t count);
void copies_read_fill(struct usage *usage, const CUDA_MEMSET_NODE_PARAMS *fill);
void copies_read_operations(struct usage *usage, const CUstreamBatchMemOpParams *list,
                            size_t count);
void copies_read_operation_node(struct usage *usage, const CUDA_BATCH_MEM_OP_NODE_PARAMS *node);
