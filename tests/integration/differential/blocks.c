/* Allocating and freeing, rightly and wrongly. */
#include "tests/integration/differential/world.h"
#include <inttypes.h>

typedef enum Api { PLAIN, PITCHED, ORDERED, FROM_POOL } Api;
static const char *const api_names[] = {"plain", "pitched", "ordered", "from_pool"};

typedef struct Request {
  Api api;
  CUdeviceptr *address;
  size_t size, *pitch, height;
  unsigned element;
  CUmemoryPool pool;
  CUstream stream;
  CUresult code;
} Request;

typedef struct Free {
  CUdeviceptr address;
  bool ordered;
  size_t stream;
  CUresult code;
} Free;

/* A capped pool gets small blocks only, so that timing never decides whether one fits. */
size_t pick_size(size_t pool) {
  static const size_t favourites[] = {1, 256, 512, 4 * KIB, 64 * KIB, MIB, 2 * MIB, 4 * MIB};
  size_t chance = below(200);
  size_t most = chance < 100 ? 8 * KIB : MIB;
  if (pool == CAPPED_POOL) return 1 + below(most / 8);
  if (chance >= 180) most = chance < 195 ? 5 * MIB : 40 * MIB;
  if (chance == 199) most = 300 * MIB;
  if (!one_in(4)) return 1 + below(most);
  size_t size = PICK(favourites);
  return size == 1 ? size : size + below(3) - 1;
}

static Block *find_slot(bool live) {
  size_t first = below(BLOCKS);
  for (size_t i = 0; i < BLOCKS; i++) {
    Block *block = &world.blocks[(first + i) % BLOCKS];
    if ((block->address != 0) == live) return block;
  }
  return NULL;
}

Block *pick_block(void) {
  Block *block = find_slot(true);
  if (block)
    context_enter(block->context);
  else
    announce("nothing_live");
  return block;
}

static void make_request(void *argument) {
  Request *request = argument;
  CUdeviceptr *address = request->address;
  if (request->api == PLAIN)
    request->code = cuMemAlloc(address, request->size);
  else if (request->api == PITCHED)
    request->code =
        cuMemAllocPitch(address, request->pitch, request->size, request->height, request->element);
  else if (request->api == ORDERED)
    request->code = cuMemAllocAsync(address, request->size, request->stream);
  else
    request->code = cuMemAllocFromPoolAsync(address, request->size, request->pool, request->stream);
}

static void note_address(CUdeviceptr address) {
  if (address == UNTOUCHED)
    note("address", "untouched");
  else if (!address)
    note("address", "null");
  else
    note("address", address % 512 ? "unaligned" : "aligned");
}

static bool overlaps_another(const Block *block) {
  for (const Block *other = world.blocks; other < world.blocks + BLOCKS; other++)
    if (other != block && other->address && other->address < block->address + block->size &&
        block->address < other->address + other->size)
      return true;
  return false;
}

void allocate(void) {
  static const Api apis[] = {PLAIN,   PLAIN,   PLAIN,     PITCHED,  ORDERED,
                             ORDERED, ORDERED, FROM_POOL, FROM_POOL};
  static uint64_t serial;
  Block *block = find_slot(false);
  if (!block) {
    release();
    return;
  }
  Api api = PICK(apis);
  size_t pool = api == FROM_POOL ? pick_pool() : world.current_pool;
  size_t stream = below(STREAMS);
  Caller caller = pick_caller();
  /* The other thread's default streams are not the ones that the block will be tracked on. */
  if (caller != HERE && stream < BLOCKING && caller != THREAD_NO_CONTEXT) stream = NON_BLOCKING;
  if (caller == THREAD_OTHER_CONTEXT && api < ORDERED) caller = THREAD;
  CUdeviceptr address = UNTOUCHED;
  size_t pitch = 0;
  Request request = {
      api,         &address, 0, &pitch, 1, 4, world.pools[pool], world.current->streams[stream],
      CUDA_SUCCESS};
  request.size = api == PITCHED ? 1 + below(5000) : pick_size(api == PLAIN ? DEFAULT_POOL : pool);
  if (api == PITCHED) request.height = 1 + below(600);
  const char *store = api < ORDERED ? "plain" : pool_names[pool];
  announce("allocate:%s store=%s size=%zu height=%zu stream=%s caller=%s", api_names[api], store,
           request.size, request.height, stream_names[stream], caller_names[caller]);
  call_as(caller, make_request, &request);
  bool granted = note_code("code", request.code);
  note_address(address);
  if (!granted) return;
  if (api == PITCHED) note("pitch", "%zu", pitch);
  *block = (Block){.address = address,
                   .size = api == PITCHED ? pitch * request.height : request.size,
                   .store = store,
                   .pool = api < ORDERED ? NULL : request.pool,
                   .context = world.current,
                   .stream = stream,
                   .serial = ++serial};
  note("overlaps", "%d", overlaps_another(block));
  if (one_in(2)) note_buffer_id(block);
  if (!one_in(3)) paint(block);
}

/* No card grants any of these sizes, so none depends on what is free. */
void allocate_badly(void) {
  static const size_t sizes[] = {0,
                                 0,
                                 0,
                                 SIZE_MAX,
                                 SIZE_MAX - 1,
                                 SIZE_MAX - 511,
                                 SIZE_MAX - 2 * MIB,
                                 SIZE_MAX / 2,
                                 SIZE_MAX / 2 + 1,
                                 (size_t)1 << 50};
  static const char *const flaws[] = {"size", "null_out", "other"};
  Api api = (Api)below(COUNT(api_names));
  size_t flaw = api == PITCHED || api == FROM_POOL ? below(3) : below(2);
  size_t pool = api == FROM_POOL ? pick_pool() : world.current_pool;
  size_t stream = below(STREAMS);
  CUdeviceptr address = UNTOUCHED;
  size_t pitch = 0;
  Request request = {
      api,         &address, 64, &pitch, 1, 4, world.pools[pool], world.current->streams[stream],
      CUDA_SUCCESS};
  if (flaw == 0 || one_in(4)) request.size = PICK(sizes);
  if (flaw == 0 && api >= ORDERED && pool == CAPPED_POOL && one_in(2)) request.size = 1024 * MIB;
  if (flaw == 1 && api == PITCHED && one_in(2))
    request.pitch = NULL;
  else if (flaw == 1)
    request.address = NULL;
  if (flaw == 2) {
    request.pool = NULL;
    request.height = below(2);
    request.element = request.height ? 3 : 4;
  }
  announce("allocate_badly:%s:%s pool=%s size=%zu height=%zu stream=%s", api_names[api],
           flaws[flaw], pool_names[pool], request.size, request.height, stream_names[stream]);
  make_request(&request);
  bool granted = note_code("code", request.code);
  note_address(address);
  if (granted && address && address != UNTOUCHED)
    note_code("free", cuMemFreeAsync(address, request.stream));
}

static void make_free(void *argument) {
  Free *call = argument;
  call->code = call->ordered ? cuMemFreeAsync(call->address, world.current->streams[call->stream])
                             : cuMemFree(call->address);
}

/* A real driver may hang if a thread ends with a free pending on its own stream. */
static void make_free_on_default_stream(void *argument) {
  Free *call = argument;
  make_free(call);
  if (call->code == CUDA_SUCCESS) EXPECT(cuStreamSynchronize(world.current->streams[call->stream]));
}

static Free pick_free(CUdeviceptr address, bool ordered) {
  return (Free){.address = address, .ordered = ordered, .stream = below(STREAMS)};
}

static const char *free_name(const Free *call) { return call->ordered ? "free_async" : "free"; }

/* Nothing is allocated between the free and this, so the address is nobody else's. */
static void use_after_free(Block *block, const Free *first) {
  /* Whether a plain block is gone before its stream-ordered free has retired is a matter of time.
   */
  if (!block->pool && first->ordered) block_finish(block);
  if (one_in(2)) note_pointer(block, block->address);
  Free again = pick_free(block->address, one_in(2));
  make_free(&again);
  note_code(again.ordered ? "free_async_again" : "free_again", again.code);
}

void release(void) {
  Block *block = pick_block();
  if (!block) return;
  Free call = pick_free(block->address, (block->pool != NULL) != one_in(6));
  if (block->pool && !world.risky) call.ordered = true;
  if (one_in(2)) call.stream = block->stream;
  Caller caller = pick_caller();
  announce("%s:%s size=%zu stream=%s caller=%s", free_name(&call), block->store, block->size,
           stream_names[call.stream], caller_names[caller]);
  bool on_foreign_stream = call.ordered && caller != HERE && call.stream < BLOCKING;
  if (on_foreign_stream || (!call.ordered && (block->pool || caller >= THREAD_OTHER_CONTEXT)))
    block_finish(block);
  else if (call.ordered)
    block_move(block, call.stream);
  call_as(caller, on_foreign_stream ? make_free_on_default_stream : make_free, &call);
  if (!note_code("code", call.code)) return;
  if (one_in(8)) use_after_free(block, &call);
  block->address = 0;
}

void release_badly(void) {
  static const char *const flaws[] = {"null", "host", "wild", "mapped", "interior", "past_end"};
  Block *block = pick_block();
  if (!block) return;
  size_t flaw = below(COUNT(flaws));
  size_t offset = block->size > 1 ? 1 + below(block->size - 1) : 1;
  if (offset > 512 && one_in(2)) offset -= offset % 512;
  /* An odd byte past the end is no other block's start. */
  const CUdeviceptr addresses[] = {0,
                                   (uintptr_t)&world,
                                   0x1000,
                                   world.mapped + 8,
                                   block->address + offset,
                                   block->address + (block->size | 1)};
  Free call = pick_free(addresses[flaw], one_in(2));
  Caller caller = pick_caller();
  announce("%s_badly:%s store=%s size=%zu stream=%s caller=%s", free_name(&call), flaws[flaw],
           block->store, block->size, stream_names[call.stream], caller_names[caller]);
  call_as(caller, make_free, &call);
  note_code("code", call.code);
  note_known("survives", block->address);
}

void release_all(void) {
  uint64_t sum = 0;
  context_enter(world.contexts);
  for (Block *block = world.blocks; block < world.blocks + BLOCKS; block++) {
    if (!block->address) continue;
    sum += checksum(block);
    EXPECT(block->pool ? cuMemFreeAsync(block->address, block_move(block, block->stream))
                       : cuMemFree(block->address));
    block->address = 0;
  }
  note("checksum", "%" PRIx64, sum);
  note_code("synchronize", cuCtxSynchronize());
}
