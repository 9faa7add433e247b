/* Leaves the records that a CUDA program would. Its arguments are steps:
 *
 *   cuda   move GIB, unrescued (both before hold)   hold GIB   wait GIB   finish
 *   ready (prints a line)   pause   die */
#include "shim/base/clock.h"
#include "shim/neighbours/neighbours.h"
#include "shim/options/options.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct card card = {.uuid = {0xab}, .name = "Fake card", .total = UINT64_C(80) << 30};

static uint64_t moved;
static uint64_t rescues = 1;

static void hold(uint64_t bytes) {
  neighbours_publish(&card, &(struct counters){.live = bytes,
                                               .pending = 1 << 20,
                                               .idle = 2 << 20,
                                               .held = bytes,
                                               .spilled = 3 << 20,
                                               .peak_held = bytes,
                                               .peak_spilled = moved ? 4 << 20 : 0,
                                               .rescues = rescues,
                                               .waited_ns = rescues * CLOCK_SECOND,
                                               .moved = moved,
                                               .paused_ns = moved ? 2 * CLOCK_SECOND : 0,
                                               .peak_need = bytes + bytes / 2,
                                               .peak_host = bytes,
                                               .stalled_ns = (moved >> 30) * CLOCK_SECOND,
                                               .run_ns = 10 * CLOCK_SECOND,
                                               .later_wait_ns = (moved >> 30) * CLOCK_SECOND,
                                               .later_ns = 10 * CLOCK_SECOND,
                                               .traffic_unchanged = moved});
}

static uint64_t gib(const char *text) { return strtoull(text, NULL, 10) << 30; }

int main(int count, char **steps) {
  struct waiter waiter;
  options_load();
  for (int i = 1; i < count; i++) {
    const char *step = steps[i];
    if (strcmp(step, "cuda") == 0) neighbours_note_cuda();
    if (strcmp(step, "move") == 0) moved = gib(steps[++i]);
    if (strcmp(step, "unrescued") == 0) rescues = 0;
    if (strcmp(step, "hold") == 0) hold(gib(steps[++i]));
    if (strcmp(step, "wait") == 0) neighbours_join(&waiter, &card, gib(steps[++i]), 0);
    if (strcmp(step, "finish") == 0) neighbours_finish();
    if (strcmp(step, "ready") == 0 && write(STDOUT_FILENO, "ready\n", 6) < 0) return 1;
    if (strcmp(step, "pause") == 0) pause();
    if (strcmp(step, "die") == 0) (void)raise(SIGKILL);
  }
  return 0;
}
