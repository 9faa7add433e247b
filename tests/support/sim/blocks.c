/* Plain, managed and pinned allocations, and the two ways to free any block. Plain blocks of up to
 * a page share pages, and never cross from one to the next; larger ones take whole pages. */
#include "tests/support/sim/driver.h"
#include <sys/mman.h>

enum { HOST_PAGE = 4096 };

/* Plain blocks whose stream-ordered free has retired. The next synchronise gives them back. */
static LIST_HEAD(, Owned) awaiting_synchronize;

static bool is_small(uint64_t size) { return size <= PAGE; }

static CUresult take_pages(int device, uint64_t size, uint64_t span, uint64_t *address) {
  TRY(card_charge(device, size));
  *address = addresses_take(span, PAGE);
  if (*address) return CUDA_SUCCESS;
  card_refund(device, size);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

/* A shared page takes two pages of addresses, so that its free ranges merge with no other's. */
static CUresult take_small(int device, uint64_t size, uint64_t *address) {
  Node **space = &devices[device].small_space;
  *address = space_take(space, size);
  if (*address) return CUDA_SUCCESS;
  TRY(take_pages(device, PAGE, 2 * PAGE, address));
  space_give(space, *address + size, PAGE - size);
  return CUDA_SUCCESS;
}

static void give_small(int device, uint64_t start, uint64_t size) {
  Node **space = &devices[device].small_space;
  space_give(space, start, size);
  uint64_t page = space_take(space, PAGE);
  if (!page) return;
  addresses_give(page, 2 * PAGE);
  card_refund(device, PAGE);
}

static void give_back(Region *region) {
  uint64_t start = region->range.start;
  uint64_t size = region->range.size;
  if (region->kind == POOLED) {
    pool_give(region);
  } else if (region->kind == MANAGED || region->kind == PINNED) {
    munmap(region->memory->host, size);
    region->memory->host = NULL;
    if (region->kind == PINNED) card_refund(HOST, round_up(size, HOST_PAGE));
  } else if (region->kind == PLAIN && is_small(size)) {
    give_small(region->device, start, round_up(size, BLOCK_ALIGNMENT));
  } else if (region->kind != GRAPH_OWNED) {
    addresses_give(start, round_up(size, PAGE));
    if (region->kind == PLAIN) card_refund(region->device, round_up(size, PAGE));
  }
  region_release(region);
}

static void withdraw(Region *region, const Operation *operation) {
  region_check_unused(region, operation, "freed");
  tree_remove(&regions, &region->range);
  if (region->context) LIST_REMOVE(&region->owned, link);
  if (region->kind == PLAIN || region->kind == MANAGED) objects.blocks--;
  if (region->kind == POOLED || region->kind == GRAPH_OWNED) objects.pool_blocks--;
  if (region->kind == POOLED) pool_note_free(region, operation);
  if (region->kind == GRAPH_OWNED)
    devices[region->device].graph_used -= round_up(region->range.size, PAGE);
}

void block_free(void *block) {
  withdraw(block, NULL);
  give_back(block);
}

void block_free_on(Stream *stream, Region *region) {
  Operation *operation =
      queue_append(stream->queue, &(Command){.kind = FREE}, stream_dependencies(stream));
  operation->freed = region;
  withdraw(region, operation);
  if (region->kind == GRAPH_OWNED) devices[region->device].graph_frees_pending++;
  queue_start(operation);
}

void block_free_retired(Region *region) {
  if (region->kind == GRAPH_OWNED) devices[region->device].graph_frees_pending--;
  if (region->kind == PLAIN)
    LIST_INSERT_HEAD(&awaiting_synchronize, &region->owned, link);
  else
    give_back(region);
}

void release_at_synchronize(void) {
  Owned *next = LIST_FIRST(&awaiting_synchronize);
  LIST_INIT(&awaiting_synchronize);
  while (next) {
    Region *region = next->object;
    next = LIST_NEXT(next, link);
    give_back(region);
  }
  heaps_observe_frees();
  pools_trim_to_thresholds();
}

Region *block_new(RegionKind kind, uint64_t address, uint64_t size, Context *context) {
  Region *region = region_new(kind, address, size, context->device, memory_new());
  region->context = context->root;
  context_own(context->root, &region->owned, region, block_free);
  if (kind == PLAIN || kind == MANAGED) objects.blocks++;
  return region;
}

static CUresult allocate_plain(CUdeviceptr *address, uint64_t size) {
  Context *context = NULL;
  if (address) *address = 0;
  TRY(context_usable(NULL, &context));
  REQUIRE(address && size);
  TRY(capture_check_unsafe());
  uint64_t start = 0;
  if (is_small(size))
    TRY(take_small(context->device, round_up(size, BLOCK_ALIGNMENT), &start));
  else
    TRY(take_pages(context->device, round_up(size, PAGE), round_up(size, PAGE), &start));
  block_new(PLAIN, start, size, context);
  *address = start;
  return CUDA_SUCCESS;
}

CUresult variable_find(Context *context, CUdeviceptr *address) {
  Context *root = context->root;
  if (!root->variable) {
    uint64_t start = 0;
    TRY(take_small(root->device, SIM_VARIABLE_BYTES, &start));
    memory_fill(block_new(PLAIN, start, SIM_VARIABLE_BYTES, root)->memory, 0, SIM_VARIABLE_BYTES,
                0);
    root->variable = start;
  }
  *address = root->variable;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  ENTER(cuMemAlloc);
  return allocate_plain(address, size);
}

/* The 32-bit ABI, which no 64-bit context serves. */
SIM_API CUresult cuMemAlloc(CUdeviceptr_v1 *address, unsigned size) {
  ENTER(cuMemAlloc);
  REQUIRE(address && size);
  return CUDA_ERROR_INVALID_CONTEXT;
}

SIM_API CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width,
                                    size_t height, unsigned element) {
  ENTER(cuMemAllocPitch);
  if (address) *address = 0;
  REQUIRE(pitch && (element == 4 || element == 8 || element == 16));
  REQUIRE(width <= SIZE_MAX - (BLOCK_ALIGNMENT - 1));
  uint64_t row = round_up(width, BLOCK_ALIGNMENT);
  TRY(allocate_plain(address, height && row > UINT64_MAX / height ? UINT64_MAX : row * height));
  *pitch = row;
  return CUDA_SUCCESS;
}

static CUresult allocate_on_host(RegionKind kind, void **pointer, uint64_t size) {
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  REQUIRE(pointer && size);
  TRY(capture_check_unsafe());
  uint64_t charge = kind == PINNED ? round_up(size, HOST_PAGE) : 0;
  TRY(card_charge(HOST, charge));
  void *host =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (host == MAP_FAILED) {
    card_refund(HOST, charge);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Region *region = block_new(kind, (uintptr_t)host, size, context);
  region->memory->host = host;
  region->on_host = kind == PINNED;
  *pointer = host;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
  ENTER(cuMemAllocManaged);
  REQUIRE(address && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
  void *host = NULL;
  TRY(allocate_on_host(MANAGED, &host, size));
  *address = (uintptr_t)host;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemAllocHost_v2(void **pointer, size_t size) {
  ENTER(cuMemAllocHost);
  return allocate_on_host(PINNED, pointer, size);
}

SIM_API CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
  ENTER(cuMemHostAlloc);
  REQUIRE(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
  return allocate_on_host(PINNED, pointer, size);
}

SIM_API CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *pointer, unsigned flags) {
  ENTER(cuMemHostGetDevicePointer);
  const Region *region = tree_containing(regions, (uintptr_t)pointer);
  REQUIRE(address && flags == 0 && region && region->kind == PINNED);
  *address = (uintptr_t)pointer;
  return CUDA_SUCCESS;
}

static void finish_users(const Region *region) {
  Marks marks = {0};
  const Use *use = NULL;
  LIST_FOREACH(use, &region->memory->uses, link) { marks_add(&marks, use->operation->mark); }
  marks_finish(&marks);
}

/* Waits for the block's context, and for peers that use the block. */
CUresult block_free_waiting(Region *region) {
  Context *context = region->context;
  TRY(context->fault);
  TRY(capture_check_unsafe());
  region->references++;
  context->freeing++;
  CUresult result = context_finish(context);
  finish_users(region);
  context->freeing--;
  bool still_there = tree_at(regions, region->range.start) == region;
  if (result == CUDA_SUCCESS && still_there) block_free(region);
  region_release(region);
  TRY(result);
  return still_there ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

SIM_API CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER(cuMemFree);
  const Context *current = context_current();
  if (current && current->alive) TRY(current->root->fault);
  if (!address) return capture_check_unsafe();
  Region *region = tree_at(regions, address);
  REQUIRE(region);
  if (region->kind == PLAIN || region->kind == MANAGED) return block_free_waiting(region);
  REQUIRE(region->kind == POOLED || region->kind == GRAPH_OWNED);
  TRY(capture_check_unsafe());
  Pool *pool = region->pool;
  block_free(region);
  if (pool) pool_trim_to_threshold(pool);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemFreeHost(void *pointer) {
  ENTER(cuMemFreeHost);
  if (!pointer) return CUDA_SUCCESS;
  Region *region = tree_at(regions, (uintptr_t)pointer);
  REQUIRE(region && region->kind == PINNED && !region->is_registered);
  return block_free_waiting(region);
}

SIM_API CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER(cuMemFreeAsync);
  TRY(stream_usable(stream, &stream));
  if (!address) return CUDA_SUCCESS;
  if (stream->capture) return graph_capture_free(stream, address);
  if (!devices[stream->context->device].has_pools) return CUDA_ERROR_NOT_SUPPORTED;
  Region *region = tree_at(regions, address);
  REQUIRE(region &&
          (region->kind == PLAIN || region->kind == POOLED || region->kind == GRAPH_OWNED));
  TRY(capture_check_unsafe());
  block_free_on(stream, region);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  ENTER(cuMemGetInfo);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  if (free_bytes) *free_bytes = card_free(context->device);
  if (total_bytes) *total_bytes = config.card_bytes;
  return CUDA_SUCCESS;
}
