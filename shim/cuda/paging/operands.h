/* What a call uses, told from the types of its parameters in shim/driver/entry_points.h:
 *
 *   operands_read(&usage, OPERANDS((CUdeviceptr, size_t)))
 *
 * The list that a row is in says which of these functions reads it. */
#pragma once

#include "shim/cuda/paging/usage.h"
#include "shim/driver/parameters.h"

enum operand_type {
  OPERAND_END,
  OPERAND_OTHER,
  OPERAND_STREAM,
  OPERAND_BYTE,
  OPERAND_SHORT,
  OPERAND_UNSIGNED, /* or an enumeration */
  OPERAND_SIZE,     /* or a cuuint64_t */
  OPERAND_ADDRESS,  /* or flags of 64 bits, which are too small to be one */
  OPERAND_HOST_SOURCE,
  OPERAND_ANY_POINTER,
  OPERAND_ARRAY,
  OPERAND_ADDRESSES,
  OPERAND_SIZES,
  OPERAND_COPY_2D,
  OPERAND_COPY_3D,
  OPERAND_PEER_COPY,
  OPERAND_BOX_COPIES,
  OPERAND_FABRIC_COPIES,
  OPERAND_DECOMPRESSIONS,
  OPERAND_OPERATIONS,
  OPERAND_ATTRIBUTE,
  OPERAND_RESOURCE,
  OPERAND_GRAPH,
  OPERAND_EXECUTABLE,
  OPERAND_NODE,
  OPERAND_NEW_NODE,
  OPERAND_OLD_KERNEL_NODE,
  OPERAND_KERNEL_NODE,
  OPERAND_FILL_NODE,
  OPERAND_OPERATION_NODE,
  OPERAND_ANY_NODE,
};

struct typed_operand {
  enum operand_type type;
  uint64_t value;
};

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
// clang-format off
#define AS_OPERAND(type, name) { \
  _Generic(name, \
    CUstream: OPERAND_STREAM, \
    unsigned char: OPERAND_BYTE, \
    unsigned short: OPERAND_SHORT, \
    unsigned: OPERAND_UNSIGNED, \
    size_t: OPERAND_SIZE, \
    CUdeviceptr: OPERAND_ADDRESS, \
    const void *: OPERAND_HOST_SOURCE, \
    void *: OPERAND_ANY_POINTER, \
    CUarray: OPERAND_ARRAY, \
    CUdeviceptr *: OPERAND_ADDRESSES, \
    size_t *: OPERAND_SIZES, \
    const CUDA_MEMCPY2D *: OPERAND_COPY_2D, \
    const CUDA_MEMCPY3D *: OPERAND_COPY_3D, \
    const CUDA_MEMCPY3D_PEER *: OPERAND_PEER_COPY, \
    struct box_copy *: OPERAND_BOX_COPIES, \
    struct fabric_copy *: OPERAND_FABRIC_COPIES, \
    struct decompression *: OPERAND_DECOMPRESSIONS, \
    CUstreamBatchMemOpParams *: OPERAND_OPERATIONS, \
    const CUlaunchAttributeValue *: OPERAND_ATTRIBUTE, \
    const CUDA_RESOURCE_DESC *: OPERAND_RESOURCE, \
    CUgraph: OPERAND_GRAPH, \
    CUgraphExec: OPERAND_EXECUTABLE, \
    CUgraphNode: OPERAND_NODE, \
    CUgraphNode *: OPERAND_NEW_NODE, \
    const struct kernel_node_v1 *: OPERAND_OLD_KERNEL_NODE, \
    const struct kernel_node *: OPERAND_KERNEL_NODE, \
    const CUDA_MEMSET_NODE_PARAMS *: OPERAND_FILL_NODE, \
    const CUDA_BATCH_MEM_OP_NODE_PARAMS *: OPERAND_OPERATION_NODE, \
    struct node_parameters *: OPERAND_ANY_NODE, \
    default: OPERAND_OTHER), \
  (uint64_t)_Generic(name, CUmemLocation: 0, default: name)}
// clang-format on

#define OPERANDS(parameters)                                                                       \
  ((const struct typed_operand[]){EACH_PARAMETER(AS_OPERAND, parameters), {OPERAND_END, 0}})
// NOLINTEND(bugprone-macro-parentheses)

bool operands_have(const struct typed_operand *operands, enum operand_type type);
/* The first of this type, as a pointer; or null. */
void *operands_find(const struct typed_operand *operands, enum operand_type type);

/* Each address with its first byte, and whatever the structures describe. */
void operands_read(struct usage *usage, const struct typed_operand *operands);
/* The same for a call that queues nothing: only the spans, and an address with the size after it.
 */
void operands_read_query(struct usage *usage, const struct typed_operand *operands);
/* A destination, a source and, as the last size, the bytes. */
void operands_read_copy(struct usage *usage, const struct typed_operand *operands);
/* An address, a value, and either a count or a pitch, a width and a height. */
void operands_read_fill(struct usage *usage, const struct typed_operand *operands);
/* An address and the 64 bits to write there. */
void operands_read_store(struct usage *usage, const struct typed_operand *operands);
/* Memory that a texture will read. */
void operands_read_texture(struct usage *usage, const struct typed_operand *operands);

/* The attribute of a launch, a stream or a node. */
void operands_read_attribute(struct usage *usage, uint64_t id, const CUlaunchAttributeValue *value);
