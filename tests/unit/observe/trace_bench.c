/* What an event costs the thread that records it, and what writing it costs whoever flushes.
 * Usage: GPUSHIM_TRACE=FILE trace-bench */
#include "shim/base/clock.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"

#include <stdio.h>

enum { ROUNDS = 100, PAIRS = 5000 };

int main(void) {
  options_load();
  trace_open();
  if (!trace_enabled()) {
    fputs("trace-bench: set GPUSHIM_TRACE to a file\n", stderr);
    return 2;
  }
  uint64_t recording = 0;
  uint64_t writing = 0;
  for (int step = 0; step < ROUNDS; step++) {
    uint64_t start = clock_now();
    for (uint64_t i = 0; i < PAIRS; i++)
      trace_allocate(0, 0x7f0000000000 + (i << 21), i << 10, TRACE_ORDERED, (uint8_t)(i % 5));
    for (uint64_t i = 0; i < PAIRS; i++)
      trace_free(0, 0x7f0000000000 + (i << 21), i << 10, (uint8_t)(i % 5));
    uint64_t recorded = clock_now();
    trace_flush();
    recording += recorded - start;
    writing += clock_now() - recorded;
  }
  trace_close();
  double events = 2.0 * ROUNDS * PAIRS;
  printf("%.0f events: %.0f ns each to record, %.0f ns to write\n", events,
         (double)recording / events, (double)writing / events);
  return 0;
}
