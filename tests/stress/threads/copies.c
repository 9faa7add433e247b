/* Another thread may create or destroy a context while a page is being copied. These cases do so
 * between the two halves of a copy, which they reach as gate.c reaches the gate. */
#include "shim/cuda/device.h"
#include "shim/cuda/paging/moves.h"
#include "tests/support/harness/program.h"

#define EACH_WAY .each = {"TO=card", "TO=host"}

static enum direction way(void) { return setting_is("TO", "card") ? TO_CARD : TO_HOST; }

static void begin_copy(CUdeviceptr blocks) {
  EQUAL(moves_copy_begin(devices(), way(), blocks + MIB, blocks, MIB), STATUS_OK);
  EQUAL(sim_pending_all(), 1);
}

CASE(a_copy_is_awaited_where_it_was_queued, BARE, EACH_WAY) {
  CUcontext newer = NULL;
  start();
  begin_copy(allocate(2 * MIB));
  OK(context_create(&newer, 0, 0));
  EQUAL(moves_copy_end(devices(), way()), STATUS_OK);
  EQUAL(sim_pending_all(), 0);
}

CASE(a_copy_fails_with_its_context, BARE, EACH_WAY) {
  CUcontext context = NULL;
  start();
  OK(context_create(&context, 0, 0));
  begin_copy(allocate(2 * MIB));
  OK(cuCtxDestroy_v2(context));
  OK(context_create(&context, 0, 0));
  EXPECT(moves_copy_end(devices(), way()) != STATUS_OK);
}
