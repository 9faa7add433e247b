/* What a program can ask about a pointer or the card. Addresses are printed relative to their
 * block, and handles by their role. */
#include "tests/integration/differential/world.h"
#include <inttypes.h>
#include <stdio.h>

/* By attribute number. The peer-to-peer tokens are opaque, and left out. */
static const char *const attribute_names[] = {NULL,
                                              "context",
                                              "memory_type",
                                              "device_pointer",
                                              "host_pointer",
                                              NULL,
                                              "sync_memops",
                                              "buffer_id",
                                              "is_managed",
                                              "device_ordinal",
                                              "legacy_ipc",
                                              "range_start",
                                              "range_size",
                                              "mapped",
                                              "handle_types",
                                              "rdma_capable",
                                              "access_flags",
                                              "pool",
                                              "mapping_size",
                                              "mapping_base",
                                              "memory_block_id",
                                              "can_decompress"};
enum { ATTRIBUTES = COUNT(attribute_names), REMEMBERED_IDS = 1 << 16 };

typedef struct Query {
  Block *block;
  CUdeviceptr address;
} Query;

/* An id must stay with its block, and never be another's. */
static const char *judge_buffer_id(Block *block, uint64_t id) {
  static struct { uint64_t id, serial; } owners[REMEMBERED_IDS];
  if (block->buffer_id) return id == block->buffer_id ? "own" : "changed";
  size_t slot = id % REMEMBERED_IDS;
  bool reused = owners[slot].id == id && owners[slot].serial != block->serial;
  owners[slot].id = block->buffer_id = id;
  owners[slot].serial = block->serial;
  return reused ? "reused" : "own";
}

/* NULL for a value that can be printed as it is. */
static const char *role_of(Block *block, CUdeviceptr address, size_t attribute, uint64_t value) {
  if (value == UNTOUCHED) return "untouched";
  if (!value) return NULL;
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return value == (uintptr_t)block->context->handle ? "own" : "other";
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return value == address ? "same" : "other";
  case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    return judge_buffer_id(block, value);
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return value == block->address ? "base" : "other";
  case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    return value == (uintptr_t)block->pool ? "own" : "other";
  case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    return value <= address ? "below" : "above";
  case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
  case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
    return "some";
  default:
    return NULL;
  }
}

static void note_attribute(const Query *query, size_t attribute, CUresult code, uint64_t value) {
  const char *role = role_of(query->block, query->address, attribute, value);
  char failure[16] = "";
  if (code != CUDA_SUCCESS) snprintf(failure, sizeof failure, "e%d:", (int)code);
  if (role)
    note(attribute_names[attribute], "%s%s", failure, role);
  else
    note(attribute_names[attribute], "%s0x%" PRIx64, failure, value);
}

static void ask_one(const Query *query, size_t attribute) {
  uint64_t value = UNTOUCHED;
  CUresult code = cuPointerGetAttribute(&value, (CUpointer_attribute)attribute, query->address);
  note_attribute(query, attribute, code, value);
}

static void ask_singly(void *query) {
  for (size_t attribute = 0; attribute < ATTRIBUTES; attribute++)
    if (attribute_names[attribute] && one_in(4)) ask_one(query, attribute);
}

static void ask_together(void *argument) {
  const Query *query = argument;
  CUpointer_attribute attributes[ATTRIBUTES];
  uint64_t values[ATTRIBUTES];
  void *outputs[ATTRIBUTES];
  unsigned count = 0;
  size_t first = below(ATTRIBUTES);
  for (size_t i = 0; i < ATTRIBUTES; i++) {
    size_t attribute = (first + i) % ATTRIBUTES;
    if (!attribute_names[attribute] || (count && !one_in(4))) continue;
    attributes[count] = (CUpointer_attribute)attribute;
    values[count] = UNTOUCHED;
    outputs[count] = &values[count];
    count++;
  }
  if (!note_code("together", cuPointerGetAttributes(count, attributes, outputs, query->address)))
    return;
  for (unsigned i = 0; i < count; i++)
    note_attribute(query, attributes[i], CUDA_SUCCESS, values[i]);
}

static void ask_range(void *argument) {
  const Query *query = argument;
  CUdeviceptr base = UNTOUCHED;
  size_t size = UNTOUCHED;
  CUdeviceptr *base_output = one_in(8) ? NULL : &base;
  size_t *size_output = one_in(8) ? NULL : &size;
  note_code("range", cuMemGetAddressRange(base_output, size_output, query->address));
  note_attribute(query, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CUDA_SUCCESS, base);
  note_attribute(query, CU_POINTER_ATTRIBUTE_RANGE_SIZE, CUDA_SUCCESS, size);
}

static const struct {
  const char *name;
  void (*ask)(void *query);
} ways[] = {{"attribute", ask_singly}, {"attributes", ask_together}, {"range", ask_range}};

void note_buffer_id(Block *block) {
  ask_one(&(Query){block, block->address}, CU_POINTER_ATTRIBUTE_BUFFER_ID);
}

/* With no output at all, the driver would succeed without looking. */
void note_known(const char *field, CUdeviceptr address) {
  size_t size = 0;
  note_code(field, cuMemGetAddressRange(NULL, &size, address));
}

void note_pointer(Block *block, CUdeviceptr address) { PICK(ways).ask(&(Query){block, address}); }

void query_block(void) {
  Block *block = pick_block();
  if (!block) return;
  /* Past the end is only asked within the rounding, where no neighbour can be. */
  const size_t offsets[] = {0, block->size - 1, below(block->size),
                            block->size % 256 ? block->size : 0};
  size_t offset = PICK(offsets);
  size_t way = below(COUNT(ways));
  Caller caller = pick_caller();
  announce("%s%s:%s size=%zu offset=%zu caller=%s", ways[way].name,
           offset == block->size ? "_past_end" : "", block->store, block->size, offset,
           caller_names[caller]);
  call_as(caller, ways[way].ask, &(Query){block, block->address + offset});
}

void query_badly(void) {
  Block *block = pick_block();
  if (!block) return;
  announce("query_badly:%s", block->store);
  uint64_t value = 0;
  void *output = &value;
  CUpointer_attribute known = CU_POINTER_ATTRIBUTE_RANGE_SIZE;
  CUpointer_attribute unknown = (CUpointer_attribute)(one_in(2) ? 0 : 999);
  note_code("null_out", cuPointerGetAttribute(NULL, known, block->address));
  note_code("unknown", cuPointerGetAttribute(&value, unknown, block->address));
  note_code("unknowns", cuPointerGetAttributes(1, &unknown, &output, block->address));
  note_code("none", cuPointerGetAttributes(0, &known, &output, block->address));
  note_code("set_other", cuPointerSetAttribute(&value, known, block->address));
  note_pointer(block, one_in(2) ? 0 : (uintptr_t)&world);
}

void share_block(void) {
  Block *block = pick_block();
  if (!block) return;
  announce("share:%s size=%zu", block->store, block->size);
  CUipcMemHandle legacy;
  CUmemGenericAllocationHandle page = 0;
  CUmemPoolPtrExportData exported;
  note_code("ipc", cuIpcGetMemHandle(&legacy, block->address));
  if (note_code("retain", cuMemRetainAllocationHandle(&page, (void *)(uintptr_t)block->address)))
    EXPECT(cuMemRelease(page));
  /* A pool that is not shareable refuses; what a destroyed one does is not defined. */
  if (!block->pool || block->pool == world.pools[DEFAULT_POOL])
    note_code("export", cuMemPoolExportPointer(&exported, block->address));
}

void set_sync_memops(void) {
  Block *block = pick_block();
  if (!block) return;
  unsigned value = (unsigned)below(2);
  size_t offset = one_in(2) ? 0 : below(block->size);
  announce("set_sync_memops:%s value=%u offset=%zu", block->store, value, offset);
  note_code("code", cuPointerSetAttribute(&value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                          block->address + offset));
  ask_one(&(Query){block, block->address}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
}

static void ask_card(void *unused) {
  (void)unused;
  size_t free_bytes = 0;
  size_t total = 0;
  if (!note_code("code", cuMemGetInfo(&free_bytes, &total))) return;
  size_t live = 0;
  for (const Block *block = world.blocks; block < world.blocks + BLOCKS; block++)
    if (block->address) live += block->size;
  note("counts_live", "%d", free_bytes && free_bytes + live <= total);
}

void query_card(void) {
  Caller caller = pick_caller();
  announce("memory_info caller=%s", caller_names[caller]);
  call_as(caller, ask_card, NULL);
}
