#include "shim/hooks/peer_copies.h"

#include "shim/cuda/context.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"

struct end {
  const struct context *context; /* null unless the memory is a card's */
  bool is_paged;                 /* bare, it would be a plain block of the driver's */
};

static const struct device *owner_of(uint64_t address) {
  struct span whole;
  struct stand_in_info info;
  const struct device *device = devices();
  while (device && !pool_in_arena(device->pool, address) &&
         !pool_stand_in_around(device->pool, address, &whole, &info))
    device = device->next;
  if (device) return device;
  unsigned type = 0;
  int ordinal = -1;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  (void)driver_table.cuPointerGetAttributes(2, asked, (void *[]){&type, &ordinal}, address);
  return type == CU_MEMORYTYPE_DEVICE ? device_find(ordinal) : NULL;
}

static struct end end_at(uint64_t address) {
  const struct device *device = address ? owner_of(address) : NULL;
  struct block_info block;
  if (device && pool_in_arena(device->pool, address) &&
      pool_describe(device->pool, address, &block) == STATUS_OK && block.context)
    return (struct end){block.context, true};
  return (struct end){device ? context_on(device) : NULL, false};
}

static bool is_hidden_from(struct end end, struct end other) {
  const struct device *visitor = other.context->device;
  return end.is_paged && visitor != end.context->device &&
         !(end.context->device->peers >> visitor->card.ordinal & 1);
}

/* A capture takes no copy between contexts. */
static bool needs_contexts(uint64_t to, uint64_t from, CUstream stream, CUcontext contexts[2]) {
  if (!device_of_arena_address(to) && !device_of_arena_address(from)) return false;
  struct end ends[] = {end_at(to), end_at(from)};
  if (!ends[0].context || !ends[1].context) return false;
  for (int i = 0; i < 2; i++) contexts[i] = ends[i].context->handle;
  return (is_hidden_from(ends[0], ends[1]) || is_hidden_from(ends[1], ends[0])) &&
         stream_identify(stream);
}

static CUDA_MEMCPY3D box_of_rows(const CUDA_MEMCPY2D *rows) {
  return (CUDA_MEMCPY3D){.srcXInBytes = rows->srcXInBytes,
                         .srcY = rows->srcY,
                         .srcMemoryType = rows->srcMemoryType,
                         .srcDevice = rows->srcDevice,
                         .srcPitch = rows->srcPitch,
                         .srcHeight = rows->srcY + rows->Height,
                         .dstXInBytes = rows->dstXInBytes,
                         .dstY = rows->dstY,
                         .dstMemoryType = rows->dstMemoryType,
                         .dstDevice = rows->dstDevice,
                         .dstPitch = rows->dstPitch,
                         .dstHeight = rows->dstY + rows->Height,
                         .WidthInBytes = rows->WidthInBytes,
                         .Height = rows->Height,
                         .Depth = 1};
}

static bool is_address(CUmemorytype type) {
  return type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
}

static bool copy_box(CUDA_MEMCPY3D box, CUstream stream, bool is_queued, CUresult *result) {
  CUcontext contexts[2];
  if (!is_address(box.dstMemoryType) || !is_address(box.srcMemoryType) ||
      !needs_contexts(box.dstDevice, box.srcDevice, stream, contexts))
    return false;
  /* The contexts take the places of the reserved fields. */
  union {
    CUDA_MEMCPY3D box;
    CUDA_MEMCPY3D_PEER peers;
  } both = {box};
  both.peers.dstMemoryType = both.peers.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  both.peers.dstContext = contexts[0];
  both.peers.srcContext = contexts[1];
  if (is_queued)
    *result = hook_cuMemcpy3DPeerAsync(&both.peers, stream);
  else
    *result = (stream == CU_STREAM_PER_THREAD ? hook_cuMemcpy3DPeer_ptds
                                              : hook_cuMemcpy3DPeer)(&both.peers);
  return true;
}

bool copy_as_peers(const struct typed_operand *operands, CUstream stream, CUresult *result) {
  if (!devices() || !devices()->next) return false;
  bool is_queued = operands_have(operands, OPERAND_STREAM);
  const CUDA_MEMCPY2D *rows = operands_find(operands, OPERAND_COPY_2D);
  const CUDA_MEMCPY3D *box = operands_find(operands, OPERAND_COPY_3D);
  if (rows || box) return copy_box(rows ? box_of_rows(rows) : *box, stream, is_queued, result);

  CUcontext contexts[2];
  if (operands[0].type != OPERAND_ADDRESS || operands[1].type != OPERAND_ADDRESS ||
      operands[2].type != OPERAND_SIZE)
    return false;
  uint64_t to = operands[0].value;
  uint64_t from = operands[1].value;
  uint64_t bytes = operands[2].value;
  if (!needs_contexts(to, from, stream, contexts)) return false;
  if (is_queued)
    *result = hook_cuMemcpyPeerAsync(to, contexts[0], from, contexts[1], bytes, stream);
  else
    *result = (stream == CU_STREAM_PER_THREAD ? hook_cuMemcpyPeer_ptds : hook_cuMemcpyPeer)(
        to, contexts[0], from, contexts[1], bytes);
  return true;
}
