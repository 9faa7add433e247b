#include "shim/cuda/paging/operands.h"

#include "shim/cuda/paging/copies.h"
#include "shim/cuda/paging/graphs.h"

static void *pointer(const struct typed_operand *operand) {
  return (void *)(uintptr_t)operand->value;
}

/* The end of the list, whose value is 0, if there is none. */
static const struct typed_operand *first(const struct typed_operand *operand,
                                         enum operand_type type) {
  while (operand->type != OPERAND_END && operand->type != type) operand++;
  return operand;
}

bool operands_have(const struct typed_operand *operands, enum operand_type type) {
  return first(operands, type)->type == type;
}

void *operands_find(const struct typed_operand *operands, enum operand_type type) {
  return pointer(first(operands, type));
}

/* The length of the call's list, which is 1 if it gives none. */
static size_t count_of(const struct typed_operand *operands) {
  const struct typed_operand *count = first(operands, OPERAND_SIZE);
  if (count->type == OPERAND_END) count = first(operands, OPERAND_UNSIGNED);
  return count->type == OPERAND_END ? 1 : count->value;
}

void operands_read_attribute(struct usage *usage, uint64_t id,
                             const CUlaunchAttributeValue *value) {
  if (value && id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)
    usage_add_span(usage, (struct span){(uintptr_t)value->accessPolicyWindow.base_ptr, 1});
}

/* Two lists are a batch of copies. One alone is for managed memory, and only validated. */
static void read_lists(struct usage *usage, const struct typed_operand *operands) {
  const CUdeviceptr *addresses = pointer(&operands[0]);
  size_t count = count_of(operands);
  if (operands[1].type == OPERAND_ADDRESSES)
    copies_read_batch(usage, addresses, pointer(&operands[1]), pointer(&operands[2]), count);
  else
    for (size_t i = 0; addresses && i < count; i++)
      usage_add_span(usage, (struct span){addresses[i], 1});
}

static void read_one(struct usage *usage, const struct typed_operand *operands,
                     const struct typed_operand *operand) {
  void *given = pointer(operand);
  switch (operand->type) {
  case OPERAND_ADDRESS:
  case OPERAND_ANY_POINTER:
    usage_add_span(usage, (struct span){operand->value, 1});
    break;
  case OPERAND_ADDRESSES:
    if (operand == operands) read_lists(usage, operands);
    break;
  case OPERAND_COPY_2D:
    copies_read_2d(usage, given);
    break;
  case OPERAND_COPY_3D:
    copies_read_3d(usage, given);
    break;
  case OPERAND_PEER_COPY:
    copies_read_peer(usage, given);
    break;
  case OPERAND_BOX_COPIES:
    copies_read_boxes(usage, given, count_of(operands));
    break;
  case OPERAND_FABRIC_COPIES:
    copies_read_fabric(usage, given, count_of(operands));
    break;
  case OPERAND_DECOMPRESSIONS:
    copies_read_decompressions(usage, given, count_of(operands));
    break;
  case OPERAND_OPERATIONS:
    copies_read_operations(usage, given, count_of(operands));
    break;
  case OPERAND_ATTRIBUTE:
    operands_read_attribute(usage, first(operands, OPERAND_UNSIGNED)->value, given);
    break;
  case OPERAND_GRAPH: /* any but the last parameter is the graph that gets a node */
    if (operand[1].type == OPERAND_END) graphs_read(usage, given);
    break;
  case OPERAND_EXECUTABLE: /* before a node, it is only edited */
    if (operand[1].type != OPERAND_NODE) graphs_read_executable(usage, given);
    break;
  case OPERAND_OLD_KERNEL_NODE:
    graphs_read_old_kernel(usage, given);
    break;
  case OPERAND_KERNEL_NODE:
    graphs_read_kernel(usage, given);
    break;
  case OPERAND_FILL_NODE:
    copies_read_fill(usage, given);
    break;
  case OPERAND_OPERATION_NODE:
    copies_read_operation_node(usage, given);
    break;
  case OPERAND_ANY_NODE:
    graphs_read_node(usage, given);
    break;
  default:
    break;
  }
}

void operands_read(struct usage *usage, const struct typed_operand *operands) {
  for (const struct typed_operand *operand = operands; operand->type != OPERAND_END; operand++)
    read_one(usage, operands, operand);
}

void operands_read_query(struct usage *usage, const struct typed_operand *operands) {
  struct usage all = {0};
  operands_read(&all, operands);
  usage_add_spans(usage, &all);
  usage_release(&all);
  if (operands[0].type == OPERAND_ADDRESS && operands[1].type == OPERAND_SIZE)
    usage_add_span(usage, (struct span){operands[0].value, operands[1].value});
}

void operands_read_copy(struct usage *usage, const struct typed_operand *operands) {
  uint64_t ends[2] = {0};
  uint64_t bytes = 0;
  size_t count = 0;
  for (const struct typed_operand *operand = operands; operand->type != OPERAND_END; operand++) {
    enum operand_type type = operand->type;
    if (type == OPERAND_SIZE) bytes = operand->value;
    if (count < 2 && type >= OPERAND_ADDRESS && type <= OPERAND_ARRAY)
      ends[count++] = type == OPERAND_ARRAY ? 0 : operand->value;
  }
  /* Only a download's destination is a plain pointer, and it stores nothing for kernels. */
  if (operands[0].type == OPERAND_ANY_POINTER && !may_be_page(ends[0])) {
    usage_add_span(usage, (struct span){ends[1], bytes});
    usage->has_host_end = true;
  } else {
    usage_add_copy(usage, (struct span){ends[0], bytes}, (struct span){ends[1], bytes});
  }
}

void operands_read_fill(struct usage *usage, const struct typed_operand *operands) {
  bool has_rows = operands[1].type == OPERAND_SIZE;
  const struct typed_operand *value = &operands[has_rows ? 2 : 1];
  unsigned longer = value->type == OPERAND_SHORT ? 2 : 4;
  CUDA_MEMSET_NODE_PARAMS fill = {.dst = operands[0].value,
                                  .pitch = has_rows ? operands[1].value : 0,
                                  .elementSize = value->type == OPERAND_BYTE ? 1 : longer,
                                  .width = value[1].value,
                                  .height = has_rows ? value[2].value : 1};
  copies_read_fill(usage, &fill);
}

void operands_read_store(struct usage *usage, const struct typed_operand *operands) {
  struct span word = {first(operands, OPERAND_ADDRESS)->value, sizeof(uint64_t)};
  usage_add_span(usage, word);
  usage_add_stored(usage, first(operands, OPERAND_SIZE)->value, word);
}

void operands_read_texture(struct usage *usage, const struct typed_operand *operands) {
  const CUDA_RESOURCE_DESC *resource = operands_find(operands, OPERAND_RESOURCE);
  uint64_t address = first(operands, OPERAND_ADDRESS)->value;
  if (resource && resource->resType == CU_RESOURCE_TYPE_LINEAR)
    address = resource->res.linear.devPtr;
  if (resource && resource->resType == CU_RESOURCE_TYPE_PITCH2D)
    address = resource->res.pitch2D.devPtr;
  usage_add_stored(usage, address, (struct span){0});
}
