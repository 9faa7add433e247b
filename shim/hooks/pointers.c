/* The hooks that query or export a pointer. Their answers describe the block as the program asked
 * for it, not gpushim's pages or rounding. */
#include "pool/mappings.h"
#include "shim/base/log.h"
#include "shim/cuda/mempool.h"
#include "shim/cuda/sharing/borrower.h"
#include "shim/cuda/stand_ins.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/ipc.h"

#include <string.h>

/* Never memory. The driver's answers about it are those about a block that was freed. */
#define NOWHERE ((CUdeviceptr)8)

struct pointee {
  enum {
    POINTS_ELSEWHERE,
    POINTS_NOWHERE,
    POINTS_TO_CACHE,
    POINTS_TO_ARENA,
    POINTS_TO_STAND_IN,
    POINTS_TO_BORROWED
  } kind;
  struct device *device;
  struct block_info block;
  unsigned handle_types; /* that the program asked for */
  bool entered;
  struct work_call call;
};

static void describe(struct pointee *pointee, CUdeviceptr address) {
  struct span whole;
  struct context *context = NULL;
  if (borrowed_block_around(address, &whole, &context)) {
    pointee->kind = POINTS_TO_BORROWED;
    pointee->block = (struct block_info){.address = whole.address, .bytes = whole.bytes};
    return;
  }
  struct device *owner = device_of_arena_address(address);
  for (pointee->device = owner ? owner : devices(); pointee->device;
       pointee->device = pointee->device->next) {
    struct stand_in_info info;
    if (!owner && pool_stand_in_around(pointee->device->pool, address, &whole, &info)) {
      pointee->kind = POINTS_TO_STAND_IN;
      pointee->handle_types =
          stand_in_properties(pointee->device->card.ordinal, info.traits).requestedHandleTypes;
      pointee->block = (struct block_info){.address = whole.address, .bytes = whole.bytes};
      break;
    }
    int status = pool_describe(pointee->device->pool, address, &pointee->block);
    if (status == STATUS_DECLINED) continue;
    pointee->kind = status != STATUS_OK ? POINTS_NOWHERE
                    : owner             ? POINTS_TO_ARENA
                                        : POINTS_TO_CACHE;
    break;
  }
}

/* Maps `span`, enters the gate and fills in `pointee`. After a success, call `finish`. */
static CUresult locate(struct pointee *pointee, struct span span, const void *caller) {
  pointee->kind = POINTS_ELSEWHERE;
  pointee->handle_types = 0;
  pointee->entered = shim_is_active();
  if (!pointee->entered) return CUDA_SUCCESS;
  blind_note_asker(caller);
  CUresult result = work_begin_query(&pointee->call, span);
  if (result != CUDA_SUCCESS) return result;
  gate_enter(GATE_RESOLVES, NULL);
  describe(pointee, span.address);
  return CUDA_SUCCESS;
}

/* Declares `pointee`, or returns from the hook. */
#define LOCATE(address, bytes)                                                                     \
  struct pointee pointee;                                                                          \
  CUresult located = locate(&pointee, (struct span){address, bytes}, __builtin_return_address(0)); \
  if (located != CUDA_SUCCESS) return located

static CUresult finish(struct pointee *pointee, CUresult result) {
  if (!pointee->entered) return result;
  gate_leave();
  return work_end(&pointee->call, result);
}

static CUdeviceptr to_ask(const struct pointee *pointee, CUdeviceptr address) {
  return pointee->kind == POINTS_NOWHERE ? NOWHERE : address;
}

/* Whoever registers memory may go on using it, or keep state about it, after the free. A call that
 * names one byte stands for all of the tensor or block. Call it outside the gate. */
static void note_export(struct span span) {
  struct pointee pointee = {.kind = POINTS_ELSEWHERE};
  if (shim_is_active()) describe(&pointee, span.address);
  if (pointee.kind == POINTS_TO_CACHE)
    pool_note_export(pointee.device->pool, pointee.block.address);
  if (pointee.kind != POINTS_TO_ARENA && pointee.kind != POINTS_TO_STAND_IN) return;
  if (span.bytes > 1)
    pool_pin(pointee.device->pool,
             (struct span){span.address, lesser(span.bytes, pointee.device->card.total)});
  else
    pool_pin_around(pointee.device->pool, span.address);
}

/* cuFile and libfabric register memory with the kernel, after nothing but questions about it. */
static bool registers(uint8_t library, const CUpointer_attribute *attributes, unsigned count) {
  for (unsigned i = 0; attributes && i < count; i++)
    if (attributes[i] == CU_POINTER_ATTRIBUTE_P2P_TOKENS) return true;
  if (!work_is_followed() && !options.spill.value) return false;
  const char *name = library_name(library);
  return strstr(name, "libcufile") || strstr(name, "libfabric");
}

static void put32(void *value, uint32_t number) { memcpy(value, &number, sizeof number); }
static void put64(void *value, uint64_t number) { memcpy(value, &number, sizeof number); }

static bool has_context(void) {
  CUcontext current = NULL;
  return driver()->cuCtxGetCurrent(&current) == CUDA_SUCCESS && current;
}

/* The page may be on the host. */
static void correct_place(const struct pointee *pointee, CUpointer_attribute attribute,
                          void *value) {
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    put32(value, (uint32_t)pointee->device->card.ordinal);
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) put32(value, CU_MEMORYTYPE_DEVICE);
  if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) put32(value, pointee->handle_types);
}

static void correct_for_arena(const struct pointee *pointee, CUpointer_attribute attribute,
                              void *value) {
  const struct block_info *block = &pointee->block;
  correct_place(pointee, attribute, value);
  if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) put32(value, block->marked);
  if (attribute == CU_POINTER_ATTRIBUTE_ACCESS_FLAGS && !has_context())
    put32(value, CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
  const struct mempool *mempool = block->owner;
  if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
    put64(value, mempool ? (uintptr_t)mempool->handle : 0);
}

static void correct(const struct pointee *pointee, CUdeviceptr address,
                    CUpointer_attribute attribute, void *value) {
  if (!value || pointee->kind == POINTS_ELSEWHERE) return;
  if (pointee->kind == POINTS_NOWHERE) {
    if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER) put64(value, address);
    return;
  }
  if (pointee->kind == POINTS_TO_STAND_IN) {
    correct_place(pointee, attribute, value);
    return;
  }
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) put64(value, pointee->block.address);
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) put64(value, pointee->block.bytes);
  if (pointee->kind == POINTS_TO_BORROWED) return;
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) put64(value, pointee->block.serial);
  if (pointee->kind == POINTS_TO_ARENA) correct_for_arena(pointee, attribute, value);
}

CUresult hook_cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
  LOCATE(address, 1);
  CUresult result =
      finish(&pointee, driver()->cuMemGetAddressRange_v2(start, bytes, to_ask(&pointee, address)));
  if (result != CUDA_SUCCESS || pointee.kind == POINTS_ELSEWHERE || pointee.kind == POINTS_NOWHERE)
    return result;
  if (start) *start = pointee.block.address;
  if (bytes) *bytes = pointee.block.bytes;
  return result;
}

CUresult hook_cuPointerGetAttribute(void *value, CUpointer_attribute attribute,
                                    CUdeviceptr address) {
  if (registers(CALLING_LIBRARY(), &attribute, 1)) note_export((struct span){address, 1});
  LOCATE(address, 1);
  CUresult result = finish(
      &pointee, driver()->cuPointerGetAttribute(value, attribute, to_ask(&pointee, address)));
  if (result == CUDA_SUCCESS) correct(&pointee, address, attribute, value);
  return result;
}

CUresult hook_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr address) {
  if (registers(CALLING_LIBRARY(), attributes, count)) note_export((struct span){address, 1});
  LOCATE(address, 1);
  CUresult result = finish(&pointee, driver()->cuPointerGetAttributes(count, attributes, values,
                                                                      to_ask(&pointee, address)));
  for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++)
    correct(&pointee, address, attributes[i], values[i]);
  return result;
}

/* The attribute would stay on a cached block, so the block counts as exported. The driver refuses
 * it on mapped pages but not on a mempool's blocks, so for the arena the pool keeps it instead. */
CUresult hook_cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                                    CUdeviceptr address) {
  note_export((struct span){address, 1});
  LOCATE(address, 1);
  CUresult result = finish(
      &pointee, driver()->cuPointerSetAttribute(value, attribute, to_ask(&pointee, address)));
  if (pointee.kind != POINTS_TO_ARENA || result != CUDA_ERROR_NOT_SUPPORTED) return result;
  if (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || !value) return CUDA_ERROR_INVALID_VALUE;
  uint32_t flag = 0;
  memcpy(&flag, value, sizeof flag);
  pool_mark(pointee.device->pool, address, flag);
  return CUDA_SUCCESS;
}

CUresult hook_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  const struct device *owner = handle ? device_of_arena_address(address) : NULL;
  struct memory_name name;
  if (owner && pool_name_block(owner->pool, address, &name) == STATUS_OK)
    return ipc_issue(handle, owner, name);
  LOCATE(address, 1);
  if (pointee.kind == POINTS_TO_CACHE)
    pool_note_export(pointee.device->pool, pointee.block.address);
  return finish(&pointee, driver()->cuIpcGetMemHandle(handle, to_ask(&pointee, address)));
}

CUresult hook_cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                            int type, unsigned long long flags) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  note_export((struct span){address, bytes});
  LOCATE(address, bytes);
  CUresult result = finish(&pointee, driver()->cuMemGetHandleForAddressRange(
                                         handle, to_ask(&pointee, address), bytes, type, flags));
  /* A stream-ordered block would be refused in any mode. */
  bool may_move = pointee.kind == POINTS_TO_ARENA ? pointee.block.context != NULL
                                                  : pointee.kind == POINTS_TO_STAND_IN;
  if (result != CUDA_SUCCESS && handle && may_move && pointee.device->fits &&
      !atomic_flag_test_and_set(&said))
    log_line(LOG_LEVEL_ERROR,
             "cuMemGetHandleForAddressRange failed because GPUSHIM_MODE=fit makes this memory from "
             "movable pages, which have no dma-buf handle for RDMA; use --spill instead of --fit, "
             "and allocate what you share first");
  return result;
}
