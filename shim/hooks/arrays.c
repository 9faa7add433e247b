/* The hooks for CUDA arrays. The driver does not say how much memory an array takes, so it is
 * counted as the bytes of its elements, with no padding. */
#include "shim/cuda/context.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"

static uint64_t element_bits(CUarray_format format, unsigned channels) {
  enum { BLOCK_FIRST = 0x91, BLOCK_LAST = 0x9e, NORMALISED_FIRST = 0xc0, NORMALISED_LAST = 0xcb };
  unsigned code = format;
  if (code >= BLOCK_FIRST && code <= BLOCK_LAST) {
    bool halved = code <= CU_AD_FORMAT_BC1_UNORM_SRGB || code == CU_AD_FORMAT_BC4_UNORM ||
                  code == CU_AD_FORMAT_BC4_SNORM;
    return halved ? 4 : 8;
  }
  /* These come in threes, of 8 and of 16 bits by turns. */
  if (code >= NORMALISED_FIRST && code <= NORMALISED_LAST)
    return (uint64_t)channels * ((code - NORMALISED_FIRST) / 3 % 2 ? 16 : 8);
  switch (format) {
  case CU_AD_FORMAT_UNSIGNED_INT16:
  case CU_AD_FORMAT_SIGNED_INT16:
  case CU_AD_FORMAT_HALF:
    return (uint64_t)channels * 16;
  case CU_AD_FORMAT_UNSIGNED_INT32:
  case CU_AD_FORMAT_SIGNED_INT32:
  case CU_AD_FORMAT_FLOAT:
    return (uint64_t)channels * 32;
  default:
    return (uint64_t)channels * 8;
  }
}

static uint64_t times(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  return __builtin_mul_overflow(a, greater(b, 1), &product) ? UINT64_MAX : product;
}

/* 0 for an array that has no memory of its own. */
static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
  if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) return 0;
  bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
  uint64_t bytes = 0;
  for (unsigned level = 0; level < greater(lesser(levels, 32), 1); level++) {
    uint64_t bits = times(element_bits(shape->Format, shape->NumChannels), shape->Width >> level);
    bits = times(times(bits, shape->Height >> level), shape->Depth >> (layered ? 0 : level));
    bytes = plus(bytes, bits / 8);
  }
  return bytes;
}

struct creation {
  const char *function;
  void *handle; /* where the driver puts it */
  const CUDA_ARRAY_DESCRIPTOR *flat;
  const CUDA_ARRAY3D_DESCRIPTOR *shape;
  unsigned levels;
  bool mipmapped;
};

static CUresult ask_driver(const struct creation *call) {
  if (call->mipmapped)
    return driver()->cuMipmappedArrayCreate(call->handle, call->shape, call->levels);
  return call->flat ? driver()->cuArrayCreate_v2(call->handle, call->flat)
                    : driver()->cuArray3DCreate_v2(call->handle, call->shape);
}

static int make_array(const void *arguments, struct forwarded *allocation) {
  const struct creation *call = arguments;
  CUresult result = ask_driver(call);
  if (result == CUDA_SUCCESS) allocation->key = (uintptr_t) * (void **)call->handle;
  return (int)result;
}

static CUresult create(const struct creation *call, uint8_t library) {
  struct context *context = call->handle ? context_current(NULL) : NULL;
  uint64_t bytes = array_bytes(call->shape, call->levels);
  if (!context || !bytes || bytes > context->device->card.total) return ask_driver(call);
  struct forwarded allocation = {.kind = FORWARDED_ARRAY,
                                 .bytes = bytes,
                                 .charged = bytes,
                                 .context = context,
                                 .tag = library};
  CUresult result =
      forward_with_rescue((struct call){.function = call->function, .device = context->device},
                          &allocation, make_array, call);
  if (result == CUDA_SUCCESS)
    note_allocation(context->device, TRACE_PLAIN, allocation.key, bytes, library);
  return result;
}

CUresult hook_cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
  if (!flat || !shim_is_active()) return driver()->cuArrayCreate_v2(array, flat);
  CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                   flat->Format, flat->NumChannels, 0};
  return create(&(struct creation){"cuArrayCreate", (void *)array, flat, &shape, 1, false},
                CALLING_LIBRARY());
}

CUresult hook_cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  if (!shim_is_active()) return driver()->cuArray3DCreate_v2(array, shape);
  return create(&(struct creation){"cuArray3DCreate", (void *)array, NULL, shape, 1, false},
                CALLING_LIBRARY());
}

CUresult hook_cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                     unsigned levels) {
  if (!shim_is_active()) return driver()->cuMipmappedArrayCreate(array, shape, levels);
  return create(
      &(struct creation){"cuMipmappedArrayCreate", (void *)array, NULL, shape, levels, true},
      CALLING_LIBRARY());
}

CUresult hook_cuArrayDestroy(CUarray array) {
  struct forwarded_free freeing = forward_before_free(FORWARDED_ARRAY, (uintptr_t)array);
  return forward_after_free(&freeing, driver()->cuArrayDestroy(array));
}

CUresult hook_cuMipmappedArrayDestroy(CUmipmappedArray array) {
  struct forwarded_free freeing = forward_before_free(FORWARDED_ARRAY, (uintptr_t)array);
  return forward_after_free(&freeing, driver()->cuMipmappedArrayDestroy(array));
}
