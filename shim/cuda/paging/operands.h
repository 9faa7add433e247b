/* Finds the memory that a call uses, from its parameters' types in shim/driver/entry_points.h:
 *
 *   operands_read(&usage, OPERANDS((CUdeviceptr, size_t)))
 *
 * hooks/generated.c says which operands_read function serves each list of hooks. */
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

/* A hook's arguments as an array that ends with OPERAND_END. They must have the names that NAMED
 * gives them. */
#define OPERANDS(parameters)                                                                       \
  ((const struct typed_operand[]){EACH_PARAMETER(AS_OPERAND, parameters), {OPERAND_END, 0}})
// NOLINTEND(bugprone-macro-parentheses)

bool operands_have(const struct typed_operand *operands, enum operand_type type);
/* The value of the first operand of this type, as a pointer; null if there is none. */
void *operands_find(const struct typed_operand *operands, enum operand_type type);

/* Adds the first byte at each address, and the memory that any structure or graph describes. */
void operands_read(struct usage *usage, const struct typed_operand *operands);
/* For a call that queues nothing: adds only the spans that operands_read finds. If the operands
 * begin with an address and a size, it adds all of those bytes. */
void operands_read_query(struct usage *usage, const struct typed_operand *operands);
/* For a linear copy, whose operands are a destination, a source and, last, a size in bytes. */
void operands_read_copy(struct usage *usage, const struct typed_operand *operands);
/* For a memset: (address, value, count) or (address, pitch, value, width, height). */
void operands_read_fill(struct usage *usage, const struct typed_operand *operands);
/* For cuStreamWriteValue64, whose operands include an address and the 64 bits to write there. */
void operands_read_store(struct usage *usage, const struct typed_operand *operands);
/* For a call that binds a texture: adds the memory behind it, which has then escaped for good. */
void operands_read_texture(struct usage *usage, const struct typed_operand *operands);

/* For an attribute of a launch, a stream or a node: adds the base of an access policy window. */
void operands_read_attribute(struct usage *usage, uint64_t id, const CUlaunchAttributeValue *value);
