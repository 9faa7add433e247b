/* Our own definitions of the driver's structures and values that the oldest cuda.h lacks, as far as
 * the library reads them. With a newer cuda.h, the assertions below check them against the
 * originals. */
#pragma once

#include <cuda.h>
#include <stddef.h>

enum {
  NODE_CONDITIONAL = 13,
  NODE_COPY_BATCH = 14,
  NODE_FABRIC_BATCH = 18,
  MEMORY_OPERATION_REDUCE = 8,
  OPERAND_POINTER = 1,
  LAUNCH_DEVICE_UPDATABLE = 13,
  ALLOCATION_MANAGED = 2,
};

struct kernel_node_v1 {
  CUfunction function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
};

struct kernel_node {
  struct kernel_node_v1 launch;
  CUkernel kernel; /* used if launch.function is null */
  CUcontext context;
};

struct box_operand {
  unsigned type;
  CUdeviceptr address;
  size_t row_length, layer_height; /* in elements; 0 means the copy's width or height */
  CUmemLocation hint;
};

struct box_copy {
  struct box_operand from, to;
  size_t width, height, depth;
  unsigned order, flags;
};

struct fabric_operand {
  unsigned type;
  CUdeviceptr address;
  CUmemLocation hint;
};

struct fabric_copy {
  struct fabric_operand from, to;
  size_t bytes;
  unsigned flags;
};

struct decompression {
  size_t from_bytes, to_bytes;
  CUdeviceptr count, from, to;
  unsigned char rest[24];
};

struct reduction {
  unsigned operation, flags, kind, type;
  CUdeviceptr address;
  cuuint64_t value;
};

struct node_parameters {
  unsigned type, reserved[3];
  union {
    long long all[30];
    struct kernel_node kernel;
    struct {
      int flags[2];
      CUcontext context;
      CUDA_MEMCPY3D shape;
    } copy;
    CUDA_MEMSET_NODE_PARAMS fill;
    CUgraph child;
    CUDA_BATCH_MEM_OP_NODE_PARAMS operations;
    struct {
      cuuint64_t handle;
      unsigned type, count;
      const CUgraph *bodies;
    } conditional;
    struct {
      size_t count;
      const CUdeviceptr *to, *from;
      const size_t *bytes;
    } batch;
    struct {
      size_t count;
      const struct fabric_copy *copies;
    } fabric;
  };
};

#if CUDA_VERSION >= 13000
#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(struct ours) == sizeof(theirs), #ours)
#define SAME_PLACE(ours, field, theirs, their_field)                                               \
  _Static_assert(offsetof(struct ours, field) == offsetof(theirs, their_field), #ours "." #field)
#define SAME_VALUE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours)

SAME_VALUE(NODE_CONDITIONAL, CU_GRAPH_NODE_TYPE_CONDITIONAL);
SAME_VALUE(OPERAND_POINTER, CU_MEMCPY_OPERAND_TYPE_POINTER);
SAME_VALUE(LAUNCH_DEVICE_UPDATABLE, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE);
SAME_VALUE(ALLOCATION_MANAGED, CU_MEM_ALLOCATION_TYPE_MANAGED);
SAME_SIZE(kernel_node_v1, CUDA_KERNEL_NODE_PARAMS_v1);
SAME_SIZE(kernel_node, CUDA_KERNEL_NODE_PARAMS_v2);
SAME_PLACE(kernel_node, launch.parameters, CUDA_KERNEL_NODE_PARAMS_v2, kernelParams);
SAME_SIZE(box_copy, CUDA_MEMCPY3D_BATCH_OP);
SAME_PLACE(box_copy, to.layer_height, CUDA_MEMCPY3D_BATCH_OP, dst.op.ptr.layerHeight);
SAME_PLACE(box_copy, width, CUDA_MEMCPY3D_BATCH_OP, extent.width);
SAME_SIZE(decompression, CUmemDecompressParams);
SAME_PLACE(decompression, to, CUmemDecompressParams, dst);
SAME_SIZE(node_parameters, CUgraphNodeParams);
SAME_PLACE(node_parameters, copy.shape, CUgraphNodeParams, memcpy.copyParams);
SAME_PLACE(node_parameters, fill.height, CUgraphNodeParams, memset.height);
SAME_PLACE(node_parameters, operations.paramArray, CUgraphNodeParams, memOp.paramArray);
SAME_PLACE(node_parameters, conditional.bodies, CUgraphNodeParams, conditional.phGraph_out);
#endif

#if CUDA_VERSION >= 13050
SAME_VALUE(NODE_COPY_BATCH, CU_GRAPH_NODE_TYPE_MEMCPY_BATCH);
SAME_VALUE(NODE_FABRIC_BATCH, CU_GRAPH_NODE_TYPE_FABRIC_CPY_BATCH);
SAME_VALUE(MEMORY_OPERATION_REDUCE, CU_STREAM_MEM_OP_ATOMIC_REDUCTION);
SAME_SIZE(fabric_copy, CUDA_FABRIC_COPY_BATCH_OP);
SAME_PLACE(fabric_copy, to.address, CUDA_FABRIC_COPY_BATCH_OP, dst.op.ptr.ptr);
SAME_PLACE(reduction, address, CUstreamBatchMemOpParams, atomicReduction.address);
SAME_PLACE(node_parameters, batch.bytes, CUgraphNodeParams, memcpyBatch.sizes);
SAME_PLACE(node_parameters, fabric.copies, CUgraphNodeParams, fabricCpyBatch.opList);
#endif
