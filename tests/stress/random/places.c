#include "tests/stress/random/world.h"

static void create_stream(struct context *context, size_t stream) {
  OK(cuStreamCreate(&context->streams[stream],
                    stream == BLOCKING ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING));
}

void context_open(struct device *device, size_t kind) {
  struct context *context = &device->contexts[kind];
  *context = (struct context){.device = device,
                              .root = kind == GREEN ? &device->contexts[PRIMARY] : context,
                              .streams = {NULL, CU_STREAM_PER_THREAD}};
  OK(cuCtxSetCurrent(NULL));
  if (kind == PRIMARY) OK(cuDevicePrimaryCtxRetain(&context->handle, device->ordinal));
  if (kind == CREATED) OK(context_create(&context->handle, 0, device->ordinal));
  if (kind == GREEN) {
    OK(green_create(&context->green, NULL, device->ordinal, 1));
    OK(green_as_context(&context->handle, context->green));
  }
  OK(cuCtxSetCurrent(context->handle));
  for (size_t stream = BLOCKING; stream < STREAMS; stream++) create_stream(context, stream);
  OK(cuEventCreate(&context->event, CU_EVENT_DISABLE_TIMING));
}

CUstream enter(struct place place) {
  OK(cuCtxSetCurrent(place.context->handle));
  return place.context->streams[place.stream];
}

struct place pick_place(struct device *device, const struct context *root) {
  struct context *context = NULL;
  do context = &PICK(device->contexts);
  while (!context->handle || (root && context->root != root));
  return (struct place){context, below(STREAMS)};
}

CUstream move_block(struct block *block, struct place to) {
  struct place from = block->place;
  block->place = to;
  if (from.context == to.context && from.stream == to.stream) return enter(to);
  OK(cuEventRecord(from.context->event, enter(from)));
  CUstream stream = enter(to);
  OK(cuStreamWaitEvent(stream, from.context->event, 0));
  return stream;
}

void finish_all_work(void) {
  (void)sim_retire_all();
  for (size_t i = 0; i < world.device_count; i++) {
    (void)enter((struct place){&world.devices[i].contexts[PRIMARY], LEGACY});
    OK(cuCtxSynchronize());
  }
}

void synchronize(void) {
  struct place place = pick_place(pick_device(), NULL);
  CUstream stream = enter(place);
  uint64_t how = below(4);
  if (how == 0)
    OK(cuCtxSynchronize());
  else if (how == 1)
    OK(cuEventSynchronize(place.context->event));
  else
    OK(cuStreamSynchronize(stream));
}

/* The new stream gets the old one's handle, while the old one's work may still be pending. */
void replace_stream(void) {
  struct place place = pick_place(pick_device(), NULL);
  place.stream = BLOCKING + below(STREAMS - BLOCKING);
  for (struct block *block = world.blocks; block < world.blocks + BLOCKS; block++)
    if (block->address && block->place.context == place.context &&
        block->place.stream == place.stream)
      (void)move_block(block, (struct place){place.context, LEGACY});
  OK(cuStreamDestroy(enter(place)));
  create_stream(place.context, place.stream);
}

/* A green context's work goes on after its end. Any other context's is finished by it. */
static void context_close(struct context *context) {
  struct device *device = context->device;
  struct place refuge = {&device->contexts[PRIMARY], LEGACY};
  for (struct block *block = world.blocks; block < world.blocks + BLOCKS; block++) {
    if (block->owner == context) block->address = 0;
    if (!block->address || block->place.context != context) continue;
    if (context->green) (void)move_block(block, refuge);
    block->place = refuge;
  }
  (void)enter(refuge);
  if (context->green) {
    OK(green_destroy(context->green));
  } else if (context != refuge.context) {
    OK(cuCtxDestroy(context->handle));
  } else {
    if (one_in(2)) OK(cuDevicePrimaryCtxReset(device->ordinal));
    OK(cuDevicePrimaryCtxRelease(device->ordinal));
  }
  context->handle = NULL;
}

/* Blocks that a peer may use are no longer cached. */
void enable_peer(void) {
  struct place user = pick_place(pick_device(), NULL);
  const struct context *owner = pick_place(pick_device(), NULL).context;
  if (owner->device == user.context->device) return;
  (void)enter(user);
  CUresult result = cuCtxEnablePeerAccess(owner->root->handle, 0);
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) OK(result);
}

void toggle_context(void) {
  struct device *device = pick_device();
  size_t kind = below(world.has_green ? CONTEXTS : GREEN);
  bool exists = device->contexts[kind].handle;
  tell("  context %zu of device %d %s", kind, device->ordinal, exists ? "ends" : "begins");
  if (kind == PRIMARY && device->contexts[GREEN].handle) context_close(&device->contexts[GREEN]);
  if (exists) context_close(&device->contexts[kind]);
  if (!exists || kind == PRIMARY) context_open(device, kind);
}
