#include "shim/cuda/paging/copies.h"

#include <string.h>

/* Four channels of 32 bits. */
enum { LONGEST_ELEMENT = 16 };

/* Bytes along a row, rows, and layers. */
struct box {
  uint64_t x, y, z;
};

struct pitched {
  uint64_t address, pitch, height;
};

static uint64_t offset_of(struct pitched memory, struct box place) {
  return (place.z * memory.height + place.y) * memory.pitch + place.x;
}

/* From the first byte of a box to its last. */
static struct span span_of(struct pitched memory, struct box corner, struct box size) {
  if (!memory.address) return (struct span){0};
  if (!memory.pitch) memory.pitch = size.x;
  if (!memory.height) memory.height = size.y;
  return (struct span){memory.address + offset_of(memory, corner),
                       offset_of(memory, (struct box){size.x, minus(size.y, 1), minus(size.z, 1)})};
}

static uint64_t address_of(CUmemorytype type, const void *host, CUdeviceptr device) {
  if (type == CU_MEMORYTYPE_ARRAY) return 0;
  return type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
}

/* One end of any of the driver's descriptions. `end` is src or dst. */
#define END_OF(copy, end, rows, layer, depth)                                                      \
  span_of((struct pitched){address_of((copy)->end##MemoryType, (copy)->end##Host,                  \
                                      (copy)->end##Device),                                        \
                           (copy)->end##Pitch, rows},                                              \
          (struct box){(copy)->end##XInBytes, (copy)->end##Y, layer},                              \
          (struct box){(copy)->WidthInBytes, (copy)->Height, depth})
#define END_IN_3D(copy, end) END_OF(copy, end, (copy)->end##Height, (copy)->end##Z, (copy)->Depth)

void copies_read_2d(struct usage *usage, const CUDA_MEMCPY2D *copy) {
  if (copy) usage_add_copy(usage, END_OF(copy, dst, 0, 0, 1), END_OF(copy, src, 0, 0, 1));
}

void copies_read_3d(struct usage *usage, const CUDA_MEMCPY3D *copy) {
  if (copy) usage_add_copy(usage, END_IN_3D(copy, dst), END_IN_3D(copy, src));
}

void copies_read_peer(struct usage *usage, const CUDA_MEMCPY3D_PEER *copy) {
  if (copy) usage_add_copy(usage, END_IN_3D(copy, dst), END_IN_3D(copy, src));
}

void copies_read_batch(struct usage *usage, const CUdeviceptr *to, const CUdeviceptr *from,
                       const size_t *bytes, size_t count) {
  for (size_t i = 0; to && from && bytes && i < count; i++)
    usage_add_copy(usage, (struct span){to[i], bytes[i]}, (struct span){from[i], bytes[i]});
}

static struct span span_of_box(const struct box_copy *copy, const struct box_operand *end,
                               uint64_t element) {
  if (end->type != OPERAND_POINTER) return (struct span){0};
  return span_of((struct pitched){end->address, end->row_length * element, end->layer_height},
                 (struct box){0}, (struct box){copy->width * element, copy->height, copy->depth});
}

/* With an array at one end, lengths are in its elements, whose size is unknown here. So the span
 * that is mapped assumes LONGEST_ELEMENT, and the span that is searched assumes one byte. */
void copies_read_boxes(struct usage *usage, const struct box_copy *copies, size_t count) {
  for (size_t i = 0; copies && i < count; i++) {
    const struct box_copy *copy = &copies[i];
    usage_add_copy(usage, span_of_box(copy, &copy->to, 1), span_of_box(copy, &copy->from, 1));
    if (copy->to.type == copy->from.type) continue;
    usage_add_span(usage, span_of_box(copy, &copy->to, LONGEST_ELEMENT));
    usage_add_span(usage, span_of_box(copy, &copy->from, LONGEST_ELEMENT));
  }
}

static struct span span_in_fabric(const struct fabric_operand *end, size_t bytes) {
  return (struct span){end->type == OPERAND_POINTER ? end->address : 0, bytes};
}

void copies_read_fabric(struct usage *usage, const struct fabric_copy *copies, size_t count) {
  for (size_t i = 0; copies && i < count; i++)
    usage_add_copy(usage, span_in_fabric(&copies[i].to, copies[i].bytes),
                   span_in_fabric(&copies[i].from, copies[i].bytes));
}

/* The length of the result is only a hint, so all of its block is used. */
void copies_read_decompressions(struct usage *usage, const struct decompression *list,
                                size_t count) {
  for (size_t i = 0; list && i < count; i++) {
    usage_add_span(usage, (struct span){list[i].from, list[i].from_bytes});
    usage_add_span(usage, (struct span){list[i].count, sizeof(uint32_t)});
    usage_add_span(usage, (struct span){list[i].to, list[i].to_bytes});
    if (may_be_page(list[i].to))
      (void)usage_scan(usage, &list[i].to, sizeof list[i].to, (struct word){.passes = 1});
  }
}

void copies_read_fill(struct usage *usage, const CUDA_MEMSET_NODE_PARAMS *fill) {
  if (fill)
    usage_add_span(usage, span_of((struct pitched){fill->dst, fill->pitch, 0}, (struct box){0},
                                  (struct box){fill->width * fill->elementSize, fill->height, 1}));
}

static void read_operation(struct usage *usage, const CUstreamBatchMemOpParams *operation) {
  struct span word = {operation->writeValue.address, sizeof(uint64_t)};
  struct reduction reduction;
  switch ((unsigned)operation->operation) {
  case CU_STREAM_MEM_OP_WRITE_VALUE_64:
    usage_add_span(usage, word);
    usage_add_stored(usage, operation->writeValue.value64, word);
    break;
  case CU_STREAM_MEM_OP_WAIT_VALUE_64:
    usage_add_span(usage, word);
    break;
  case CU_STREAM_MEM_OP_WRITE_VALUE_32:
  case CU_STREAM_MEM_OP_WAIT_VALUE_32:
    usage_add_span(usage, (struct span){word.address, sizeof(uint32_t)});
    break;
  case MEMORY_OPERATION_REDUCE:
    memcpy(&reduction, operation, sizeof reduction);
    usage_add_span(usage, (struct span){reduction.address, 1});
    usage_add_stored(usage, reduction.value, (struct span){reduction.address, sizeof(uint64_t)});
    break;
  case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
  case CU_STREAM_MEM_OP_BARRIER:
    break;
  default:
    usage->blind_spot = "a stream memory operation is of a kind that gpushim does not know";
  }
}

void copies_read_operations(struct usage *usage, const CUstreamBatchMemOpParams *list,
                            size_t count) {
  for (size_t i = 0; list && i < count; i++) read_operation(usage, &list[i]);
}

void copies_read_operation_node(struct usage *usage, const CUDA_BATCH_MEM_OP_NODE_PARAMS *node) {
  if (node) copies_read_operations(usage, node->paramArray, node->count);
}
