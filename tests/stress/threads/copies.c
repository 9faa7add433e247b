/* Another thread may create or destroy a context while a page is being copied. These cases do so
 * between the two halves of a copy, which they reach as gate.c reaches the gate. */
#include "shim/cuda/backend.h"
#include "shim/cuda/device.h"
#include "tests/support/harness/program.h"

#define EACH_WAY .each = {"TO=card", "TO=host"}

static struct queue open_channel(void) {
  struct queue queue;
  EQUAL(cuda_backend.channel_open(devices(), setting_is("TO", "card") ? TO_CARD : TO_HOST, &queue),
        STATUS_OK);
  return queue;
}

static struct queue begin_copy(CUdeviceptr blocks) {
  struct queue queue = open_channel();
  EQUAL(cuda_backend.copy(queue, blocks + MIB, blocks, MIB), STATUS_OK);
  EQUAL(sim_pending_all(), 1);
  return queue;
}

CASE(a_copy_is_awaited_where_it_was_queued, BARE, EACH_WAY) {
  CUcontext newer = NULL;
  start();
  struct queue queue = begin_copy(allocate(2 * MIB));
  OK(context_create(&newer, 0, 0));
  EXPECT(open_channel().stream == queue.stream);
  EQUAL(cuda_backend.channel_wait(queue), STATUS_OK);
  EQUAL(sim_pending_all(), 0);
}

CASE(a_channel_ends_with_its_context, BARE, EACH_WAY) {
  CUcontext context = NULL;
  OK(cuInit(0));
  OK(context_create(&context, 0, 0));
  struct queue queue = begin_copy(allocate(2 * MIB));
  OK(cuCtxDestroy_v2(context));
  EXPECT(cuda_backend.channel_wait(queue) != STATUS_OK);
  OK(context_create(&context, 0, 0));
  CUdeviceptr blocks = allocate(2 * MIB);
  EXPECT(cuda_backend.copy(queue, blocks + MIB, blocks, MIB) != STATUS_OK);
  EQUAL(cuda_backend.channel_wait(begin_copy(blocks)), STATUS_OK);
}
