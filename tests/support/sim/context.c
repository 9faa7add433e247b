/* Primary, created and green contexts: their life, each thread's stack of them, and their limits.
 */
#include "tests/support/sim/driver.h"

enum { DEFAULT_STACK = 1024, MAX_STACK = 512 * 1024 };

static Node *contexts;

Context *context_current(void) {
  return this_thread.depth ? this_thread.contexts[this_thread.depth - 1] : NULL;
}

static bool is_primary(const Context *context) {
  return devices[context->device].primary == context;
}

/* A primary context's handle stays valid while the context is inactive. */
static CUresult check_handle(CUcontext handle) {
  const Context *context = tree_at(contexts, (uintptr_t)handle);
  if (context && (context->alive || is_primary(context))) return CUDA_SUCCESS;
  MISUSE("use of destroyed context %p", (void *)handle);
  return context ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult context_find(CUcontext handle, Context **context) {
  if (handle) TRY(check_handle(handle));
  *context = handle ? handle : context_current();
  if (!*context) return CUDA_ERROR_INVALID_CONTEXT;
  return (*context)->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_usable(CUcontext handle, Context **context) {
  TRY(context_find(handle, context));
  return (*context)->root->fault;
}

void context_own(Context *context, Owned *owned, void *object, void (*destroy)(void *)) {
  *owned = (Owned){.object = object, .destroy = destroy};
  LIST_INSERT_HEAD(&context->owned, owned, link);
}

CUresult context_finish(Context *context) {
  Marks marks = {0};
  marks_add_context(&marks, context, false);
  marks_finish(&marks);
  return context->root->fault;
}

static CUresult recharge(Context *context, uint64_t from, uint64_t to) {
  if (to > from)
    TRY(card_charge(context->device, to - from));
  else
    card_refund(context->device, from - to);
  context->charged = context->charged - from + to;
  return CUDA_SUCCESS;
}

static uint64_t local_memory(uint64_t stack_bytes) {
  return round_up((larger(stack_bytes, DEFAULT_STACK) - DEFAULT_STACK) * SIM_RESIDENT_THREADS,
                  PAGE);
}

static CUresult set_stack(Context *context, uint64_t stack_bytes) {
  REQUIRE(stack_bytes <= MAX_STACK);
  TRY(recharge(context, local_memory(context->limits[CU_LIMIT_STACK_SIZE]),
               local_memory(stack_bytes)));
  context->limits[CU_LIMIT_STACK_SIZE] = stack_bytes;
  return CUDA_SUCCESS;
}

CUresult context_grow_stack(Context *context, uint64_t stack_bytes) {
  Context *root = context->root;
  return stack_bytes > root->limits[CU_LIMIT_STACK_SIZE] ? set_stack(root, stack_bytes)
                                                         : CUDA_SUCCESS;
}

static Context *context_new(int device) {
  Context *context = NEW(Context);
  context->device = device;
  context->root = context;
  register_handle(&contexts, &context->handle);
  return context;
}

static void activate(Context *context, uint64_t charged) {
  static uint32_t context_count;
  context->id = ++context_count;
  context->alive = true;
  context->charged = charged;
  context->fault = CUDA_SUCCESS;
  context->peers = 0;
  context->variable = 0;
  memset(context->limits, 0, sizeof context->limits);
  context->limits[CU_LIMIT_STACK_SIZE] = DEFAULT_STACK;
  context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 * MIB;
  context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] = MIB;
  context->legacy = stream_new_legacy(context);
  objects.contexts++;
}

static bool has_work(const Context *context) {
  Marks marks = {0};
  marks_add_context(&marks, context, false);
  free(marks.items);
  return marks.count != 0;
}

/* Waits, except for a green context, whose work goes on as its primary context's. */
static void deactivate(Context *context) {
  if (context->root == context) {
    while (has_work(context)) context_finish(context);
    release_at_synchronize();
  }
  if (!context->alive) return;
  context->alive = false;
  while (!LIST_EMPTY(&context->owned))
    LIST_FIRST(&context->owned)->destroy(LIST_FIRST(&context->owned)->object);
  card_refund(context->device, context->charged);
  free(context->barrier.items);
  context->barrier = (Marks){0};
  objects.contexts--;
}

static CUresult retain_primary(CUdevice device) {
  TRY(check_device(device));
  if (!devices[device].primary) devices[device].primary = context_new(device);
  Context *primary = devices[device].primary;
  if (!primary->alive) {
    TRY(card_charge(device, config.context_bytes));
    activate(primary, config.context_bytes);
  }
  primary->retains++;
  return CUDA_SUCCESS;
}

static CUresult release_primary(CUdevice device) {
  TRY(check_device(device));
  Context *primary = devices[device].primary;
  if (!primary || !primary->retains) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary->retains == 0) deactivate(primary);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER(cuDevicePrimaryCtxRetain);
  REQUIRE(context);
  TRY(retain_primary(device));
  *context = devices[device].primary;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  ENTER(cuDevicePrimaryCtxRelease);
  return release_primary(device);
}

SIM_API CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  ENTER(cuDevicePrimaryCtxReset);
  TRY(check_device(device));
  if (devices[device].primary) deactivate(devices[device].primary);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return cuDevicePrimaryCtxRelease_v2(device);
}
SIM_API CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return cuDevicePrimaryCtxReset_v2(device);
}

SIM_API CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  ENTER(cuDevicePrimaryCtxGetState);
  REQUIRE(flags && active);
  TRY(check_device(device));
  *flags = 0;
  *active = devices[device].primary && devices[device].primary->alive;
  return CUDA_SUCCESS;
}

static void push(Context *context) {
  if (this_thread.depth == MAX_CONTEXT_DEPTH)
    die("more than %d contexts are pushed", MAX_CONTEXT_DEPTH);
  this_thread.contexts[this_thread.depth++] = context;
}

static CUresult create(CUcontext *context, unsigned flags, CUdevice device, int version) {
  ENTER(cuCtxCreate);
  if (config.version < version) return CUDA_ERROR_NOT_SUPPORTED;
  REQUIRE(context && flags <= UINT8_MAX);
  TRY(check_device(device));
  TRY(card_charge(device, config.context_bytes));
  *context = context_new(device);
  activate(*context, config.context_bytes);
  push(*context);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
  return create(context, flags, device, 3020);
}

SIM_API CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count,
                                unsigned flags, CUdevice device) {
  (void)affinities;
  (void)count;
  return create(context, flags, device, 11040);
}

struct CUctxCreateParams_st;
SIM_API CUresult cuCtxCreate_v4(CUcontext *context, struct CUctxCreateParams_st *parameters,
                                unsigned flags, CUdevice device) {
  (void)parameters;
  return create(context, flags, device, 12050);
}

static CUresult destroy(CUcontext handle) {
  Context *context = NULL;
  REQUIRE(handle);
  TRY(context_find(handle, &context));
  if (is_primary(context) || context->root != context) return CUDA_ERROR_INVALID_CONTEXT;
  deactivate(context);
  if (context_current() == context) this_thread.depth--;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxDestroy_v2(CUcontext context) {
  ENTER(cuCtxDestroy);
  return destroy(context);
}
SIM_API CUresult cuCtxDestroy(CUcontext context) { return cuCtxDestroy_v2(context); }

SIM_API CUresult cuCtxDetach(CUcontext context) {
  ENTER(cuCtxDetach);
  return context == context_current() ? destroy(context) : CUDA_ERROR_INVALID_CONTEXT;
}

SIM_API CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ENTER(cuCtxPushCurrent);
  REQUIRE(context);
  TRY(check_handle(context));
  push(context);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER(cuCtxPopCurrent);
  if (!this_thread.depth) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = context_current();
  this_thread.depth--;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER(cuCtxSetCurrent);
  if (context) TRY(check_handle(context));
  if (this_thread.depth) this_thread.depth--;
  if (context) push(context);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER(cuCtxGetCurrent);
  REQUIRE(context);
  *context = context_current();
  return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device, CUcontext context, int version) {
  ENTER(cuCtxGetDevice);
  if (config.version < version) return CUDA_ERROR_NOT_SUPPORTED;
  REQUIRE(device);
  TRY(context_find(context, &context));
  *device = context->device;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxGetDevice(CUdevice *device) { return get_device(device, NULL, 2000); }
SIM_API CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
  return get_device(device, context, 13000);
}

SIM_API CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
  ENTER(cuCtxGetId);
  REQUIRE(id);
  /* Only the current context's fault is reported, and only when it is not named. */
  TRY(context ? context_find(context, &context) : context_usable(NULL, &context));
  *id = context->id;
  return CUDA_SUCCESS;
}

static CUresult synchronize(CUcontext context, int version) {
  ENTER(cuCtxSynchronize);
  if (config.version < version) return CUDA_ERROR_NOT_SUPPORTED;
  TRY(context_find(context, &context));
  TRY(capture_check_context(context));
  CUresult result = context_finish(context);
  release_at_synchronize();
  return result;
}

SIM_API CUresult cuCtxSynchronize(void) { return synchronize(NULL, 2000); }
SIM_API CUresult cuCtxSynchronize_v2(CUcontext context) { return synchronize(context, 13000); }

SIM_API CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  ENTER(cuCtxSetLimit);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  REQUIRE(limit < CU_LIMIT_MAX);
  if (limit == CU_LIMIT_STACK_SIZE) return set_stack(context->root, value);
  context->root->limits[limit] = value;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
  ENTER(cuCtxGetLimit);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  REQUIRE(value && limit < CU_LIMIT_MAX);
  *value = context->root->limits[limit];
  return CUDA_SUCCESS;
}

static CUresult set_peer_access(CUcontext peer, bool enable) {
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  if (!peer) return CUDA_ERROR_INVALID_CONTEXT;
  TRY(context_find(peer, &peer));
  if (peer->device == context->device || config.no_peers) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  bool enabled = context->root->peers & device_bit(peer->device);
  if (enabled == enable)
    return enable ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  context->root->peers ^= device_bit(peer->device);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER(cuCtxEnablePeerAccess);
  REQUIRE(flags == 0);
  return set_peer_access(peer, true);
}

SIM_API CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  ENTER(cuCtxDisablePeerAccess);
  return set_peer_access(peer, false);
}

/* A green context's handle is its context's address. It has no resources of its own. */
struct CUgreenCtx_st;
struct CUdevResourceDesc_st;

static CUresult find_green(struct CUgreenCtx_st *green, Context **context) {
  REQUIRE(green);
  TRY(context_find((CUcontext)green, context));
  return (*context)->root == *context ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

SIM_API CUresult cuGreenCtxCreate(struct CUgreenCtx_st **green,
                                  struct CUdevResourceDesc_st *resources, CUdevice device,
                                  unsigned flags) {
  ENTER(cuGreenCtxCreate);
  (void)resources;
  REQUIRE(green && flags <= 1);
  TRY(retain_primary(device));
  Context *context = context_new(device);
  context->root = devices[device].primary;
  activate(context, 0);
  *green = (struct CUgreenCtx_st *)context;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGreenCtxDestroy(struct CUgreenCtx_st *green) {
  ENTER(cuGreenCtxDestroy);
  Context *context = NULL;
  TRY(find_green(green, &context));
  deactivate(context);
  return release_primary(context->device);
}

SIM_API CUresult cuGreenCtxWaitEvent(struct CUgreenCtx_st *green, CUevent event) {
  ENTER(cuGreenCtxWaitEvent);
  Context *context = NULL;
  TRY(find_green(green, &context));
  return context_wait_event(context, event);
}

SIM_API CUresult cuCtxFromGreenCtx(CUcontext *context, struct CUgreenCtx_st *green) {
  ENTER(cuCtxFromGreenCtx);
  REQUIRE(context);
  return find_green(green, context);
}

SIM_API CUresult cuGreenCtxStreamCreate(CUstream *stream, struct CUgreenCtx_st *green,
                                        unsigned flags, int priority) {
  ENTER(cuGreenCtxStreamCreate);
  (void)priority;
  Context *context = NULL;
  TRY(find_green(green, &context));
  REQUIRE(flags == CU_STREAM_NON_BLOCKING);
  return stream_create(context, flags, stream);
}

SIM_API CUresult cuStreamGetGreenCtx(CUstream handle, struct CUgreenCtx_st **green) {
  ENTER(cuStreamGetGreenCtx);
  Stream *stream = NULL;
  REQUIRE(green);
  TRY(stream_healthy(handle, &stream));
  *green =
      stream->context->root == stream->context ? NULL : (struct CUgreenCtx_st *)stream->context;
  return CUDA_SUCCESS;
}
