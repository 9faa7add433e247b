#include "include/gpushim.h"
#include "tests/stress/random/world.h"

#include <inttypes.h>

/* While a capture runs, its context is off limits to everything but the capture. */
static const struct context *capturing;

static struct block *pick_block(bool live) {
  size_t first = below(world.slots);
  for (size_t i = 0; i < world.slots; i++) {
    struct block *block = &world.blocks[(first + i) % world.slots];
    if (live ? block->address != 0 : !block->address) return block;
  }
  return NULL;
}

/* Programs ask for the same sizes again and again. */
static uint64_t pick_size(const struct device *device) {
  static uint64_t recent[8];
  uint64_t *size = &PICK(recent);
  if (*size && !one_in(3)) return *size;
  uint64_t live = live_bytes(device);
  if (below(100) >= world.large_percent)
    *size = 1 + below(UINT64_C(1) << (6 + below(18)));
  else if (one_in(6) && live < world.capacity)
    *size = 1 + (world.capacity - live) / 16 * (10 + below(8));
  else
    *size = 1 + below(world.capacity >> (1 + below(5)));
  return *size;
}

static CUresult request(struct block *block, bool by_name) {
  CUstream stream = enter(block->place);
  if (!block->pool) return cuMemAlloc(&block->address, block->bytes);
  return by_name
             ? cuMemAllocFromPoolAsync(&block->address, block->bytes, block->pool->handle, stream)
             : cuMemAllocAsync(&block->address, block->bytes, stream);
}

/* A request could have been met if it is met once the program has waited and emptied the cache. */
static void confirm_refusal(struct block *block, bool by_name) {
  world.refusals++;
  if (capturing) return;
  audit_refusal(block->device, block->bytes);
  if (!one_in(4)) return;
  bool was_busy = sim_pending_all();
  finish_all_work();
  uint64_t copies = sim_calls("cuMemcpyDtoDAsync");
  (void)gpushim_trim(GPUSHIM_ALL_DEVICES);
  /* The simulated card does not finish its work for a pause, so no page could be split before. */
  if (was_busy && sim_calls("cuMemcpyDtoDAsync") > copies) return;
  REFUSED(request(block, by_name), OUT_OF_MEMORY);
}

static struct place pick_place_for(struct device *device, const struct context *root) {
  struct place place = pick_place(device, root);
  if (place.context->root == capturing) place.stream = NON_BLOCKING;
  return place;
}

static uint64_t ordered_driver_calls(void) {
  return sim_calls("cuMemAllocAsync") + sim_calls("cuMemAllocFromPoolAsync");
}

void allocate_block(void) {
  struct block *slot = pick_block(false);
  if (!slot) return;
  struct device *device = pick_device();
  struct block block = {.serial = ++world.serials, .device = device};
  block.bytes = pick_size(device);
  block.place = pick_place_for(device, NULL);
  bool by_name = one_in(4);
  if (below(100) < world.ordered_percent) {
    block.pool = by_name ? pick_pool(device) : device->current_pool;
    block.in_chunks =
        !world.pooling || !device->has_pages || block.pool == &device->pools[SHAREABLE_POOL];
  } else {
    block.owner = block.place.context->root;
    block.in_green = block.place.context->green;
  }
  uint64_t asked = sim_calls("cuMemAlloc");
  uint64_t asked_in_order = ordered_driver_calls();
  CUresult result = request(&block, by_name);
  /* At the top of the ladder, a plain pool's request goes to the driver too. */
  block.in_chunks |= ordered_driver_calls() != asked_in_order;
  tell("  block %" PRIu64 ": %" PRIu64 " bytes at %#llx, device %d context %td stream %zu pool %td",
       block.serial, block.bytes, block.address, device->ordinal,
       block.place.context - device->contexts, block.place.stream,
       block.pool ? block.pool - device->pools : -1);
  digest(block.address);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    confirm_refusal(&block, by_name);
    return;
  }
  OK(result);
  audit_new_block(&block);
  *slot = block;
  device->allocations++;
  if (live_bytes(device) > device->peak_live) device->peak_live = live_bytes(device);
  if (!block.in_green && sim_calls("cuMemAlloc") > asked) audit_cache_bound(device);
  CUstream stream = enter(block.place);
  if (world.fill >= 0)
    OK(sim_check(stream, block.address, block.bytes, (uint8_t)world.fill, block.serial));
  OK(sim_paint(stream, block.address, block.bytes, (uint8_t)block.serial, block.serial));
}

static CUstream verify(struct block *block) {
  bool stays = capturing || !one_in(3);
  CUstream stream =
      move_block(block, stays ? block->place : pick_place(block->device, block->owner));
  OK(sim_check(stream, block->address, block->bytes, (uint8_t)block->serial, block->serial));
  return stream;
}

void use_block(void) {
  struct block *block = pick_block(true);
  if (block) (void)verify(block);
}

struct handover {
  CUcontext context;
  CUstream stream; /* null for cuMemFree */
  CUdeviceptr address;
};

static void *free_from_context(void *argument) {
  const struct handover *handover = argument;
  OK(cuCtxSetCurrent(handover->context));
  OK(handover->stream ? cuMemFreeAsync(handover->address, handover->stream)
                      : cuMemFree(handover->address));
  return NULL;
}

static void release(struct block *block) {
  CUstream stream = verify(block);
  bool ordered = block->owner ? one_in(8) : !one_in(8);
  /* Any device's stream may free a stream-ordered block. */
  if (ordered && !block->owner && !capturing && one_in(10))
    stream = move_block(block, pick_place(pick_device(), NULL));
  tell("  block %" PRIu64 " is freed %s, context %td stream %zu", block->serial,
       ordered ? "in order" : "plainly",
       block->place.context - block->place.context->device->contexts, block->place.stream);
  /* A plain free does not wait for the users of a stream-ordered block. */
  if (!ordered && !block->owner) OK(cuStreamSynchronize(stream));
  struct handover handover = {block->place.context->handle, NULL, block->address};
  if (ordered) handover.stream = stream ? stream : CU_STREAM_LEGACY;
  /* A spilled block's free needs a byte of the card to wait during a capture. */
  if (capturing && !ordered && block->owner && world.spill &&
      sim_free_bytes(block->device->ordinal) < 2 * MIB) {
    CUresult result = cuMemFree(block->address);
    EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    if (result == CUDA_SUCCESS) block->address = 0;
    return;
  }
  bool anywhere = !capturing && (!ordered || block->place.stream >= BLOCKING);
  if (anywhere && one_in(4))
    handover.context = one_in(2) ? NULL : pick_place(pick_device(), NULL).context->handle;
  if (anywhere && one_in(50))
    in_thread(free_from_context, &handover);
  else
    (void)free_from_context(&handover);
  block->address = 0;
}

void free_block(void) {
  struct block *block = pick_block(true);
  if (!block) return;
  if (block->place.context->root != capturing || block->place.stream == NON_BLOCKING)
    release(block);
}

void free_all_blocks(void) {
  for (struct block *block = world.blocks; block < world.blocks + BLOCKS; block++)
    if (block->address) release(block);
}

void query_block(void) {
  const struct block *block = pick_block(true);
  if (!block) return;
  (void)enter(block->place);
  CUdeviceptr inside = block->address + below(block->bytes);
  CUdeviceptr first = 0;
  size_t bytes = 0;
  OK(cuMemGetAddressRange(&first, &bytes, inside));
  EQUAL(first, block->address);
  EQUAL(bytes, block->bytes);
  EQUAL(pointer_attribute(inside, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), block->device->ordinal);
}

/* The capture must survive whatever the library does meanwhile, in this thread or its own. */
void capture(void) {
  static const CUstreamCaptureMode modes[] = {CU_STREAM_CAPTURE_MODE_GLOBAL,
                                              CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                                              CU_STREAM_CAPTURE_MODE_RELAXED};
  struct place place = {pick_place(pick_device(), NULL).context, NON_BLOCKING_2};
  CUstreamCaptureMode mode = PICK(modes);
  CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  OK(cuStreamBeginCapture(enter(place), mode));
  capturing = place.context->root;
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) OK(cuThreadExchangeStreamCaptureMode(&thread_mode));
  for (uint64_t steps = below(8); steps; steps--) {
    (one_in(2) ? allocate_block : free_block)();
    if (one_in(8)) host_pass(below(200));
    OK(sim_kernel(enter(place), 0, 0));
  }
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) OK(cuThreadExchangeStreamCaptureMode(&thread_mode));
  capturing = NULL;
  CUgraph graph = NULL;
  CUgraphExec runnable = NULL;
  OK(cuStreamEndCapture(enter(place), &graph));
  OK(cuGraphInstantiateWithFlags(&runnable, graph, 0));
  OK(cuGraphLaunch(runnable, enter(place)));
  OK(cuGraphExecDestroy(runnable));
  OK(cuGraphDestroy(graph));
}
