/* Under GPUSHIM_MODE=fit, tensors come and go anywhere in a segment, each on one of two streams. As
 * after record_stream, their last kernels may still be queued when they are freed. */
#include "tests/support/harness/segment.h"
#include "tests/support/staged/host.h"

#include <stdlib.h>

static void retire_all(void) { (void)sim_retire_all(); }

CASE(random_tensors_keep_their_contents, POOL,
     .env = {FITTING, "PRELOAD=", "GPUSHIM_LIMIT=512M", "GPUSHIM_LOG_FILE=log"},
     .each = {"SEED=1", "SEED=2", "SEED=3", "SEED=4"}) {
  enum { PLACES = 6 };
  const size_t place_bytes = 5 * SEGMENT_PAGE + 8 * MIB;
  unsigned seed = (unsigned)setting_number("SEED");
  static struct segment segment;
  struct {
    size_t bytes;
    uint8_t value;
  } tensors[PLACES] = {0};
  host_on_sleep(retire_all);
  start();
  CUstream streams[] = {new_stream(), new_stream()};
  for (int round = 0, live = 0; round < 1500; round++) {
    size_t place = (size_t)rand_r(&seed) % PLACES;
    size_t offset = place * place_bytes;
    size_t *bytes = &tensors[place].bytes;
    CUstream stream = streams[place % 2];
    if (*bytes) {
      OK(sim_check(stream, segment.base + offset, *bytes, tensors[place].value, place + 1));
      if (rand_r(&seed) % 3) continue;
      tensor_end(&segment, offset, *bytes);
      if (rand_r(&seed) % 8 == 0) segment_unmap(&segment, offset + SEGMENT_PAGE, 2 * SEGMENT_PAGE);
      *bytes = 0;
      live--;
    } else if (live < 2 + round / 100 % 3) {
      *bytes = rand_r(&seed) % 5 ? place_bytes : 3 * MIB;
      tensors[place].value = (uint8_t)(round % SIM_DIRTY);
      OK(sim_paint(stream, tensor_begin(&segment, offset, *bytes), *bytes, tensors[place].value,
                   place + 1));
      live++;
    }
    AT_MOST(taken_from(0), 512 * MIB);
    const char *broken = host_broken_rule();
    if (broken) fail(HERE, "%s", broken);
  }
  OK(cuCtxSynchronize());
}
