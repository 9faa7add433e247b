/* Random programs on a rig. A seed decides the card, the settings and every step. */
#pragma once

#include "tests/unit/pool/rig.h"

/* What the programs came across, to show that a run was not idle. */
struct tally {
  uint64_t operations, requests, rescues, judged_failures, spills, compactions, declined, injected;
};

/* Runs one program to its end, and adds to the tally. A broken rule aborts. */
void program_run(uint64_t seed, bool check_every_step, struct tally *tally);
