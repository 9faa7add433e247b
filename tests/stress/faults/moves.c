/* Live blocks change their pages. A driver that refuses every mapping from then on cannot be made
 * to put one back, so here it fails only once. */
#include "tests/stress/faults/sweep.h"

/* The longest on a card of this size. */
#define PAGE (16 * MIB)

SCENARIO(compacting, POOL, ("SIM_MEMORY=1G", "DRIVER_FAILS=once"),
         .each = {"ROOM=card", "ROOM=host"}) {
  size_t room = setting_is("ROOM", "card") ? PAGE / 2 : 0;
  struct block *survivors[2];
  struct block *gaps[2];
  start();
  CUstream stream = new_stream();
  shelter(true);
  plain(reported_free() - PAGE - room, stream);
  free_ordered(ordered(PAGE, NULL, stream), stream);
  for (size_t i = 0; i < COUNT(gaps); i++) {
    survivors[i] = ordered(PAGE / 4, NULL, stream);
    gaps[i] = ordered(PAGE / 4, NULL, stream);
  }
  for (size_t i = 0; i < COUNT(gaps); i++) free_ordered(gaps[i], stream);
  OK(cuStreamSynchronize(stream));
  shelter(false);

  plain(room + PAGE / 2, stream);
  if (!has_failed()) EQUAL(sim_calls("cuMemcpyDtoDAsync"), room ? 2 : 4);
  for (size_t i = 0; i < COUNT(survivors); i++) verify(survivors[i], stream);
}
