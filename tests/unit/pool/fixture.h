/* One rig for each test. Its end frees everything and allocates everything again. */
#pragma once

#include "tests/unit/pool/rig.h"

#include <criterion/criterion.h>

#define CARD (4 * GIB)

extern struct rig *rig;

void start_with(struct pool_settings settings);
/* With the default settings, on a card of CARD bytes. */
void start(void);

/* These assert that the call succeeds. */
uint64_t get(int stream, uint64_t bytes);
void put(int stream, uint64_t address);
/* Allocates a block and frees it under a kernel that is still queued. */
uint64_t leave_pending(int stream, uint64_t bytes);
/* Leaves `count` blocks idle in the cache, or in the arena. */
void leave_idle(int stream, size_t count, uint64_t bytes);

static inline uint64_t calls(enum call call) { return rig->model.calls[call]; }
static inline struct totals totals(void) { return pool_totals(rig->pool); }
static inline struct stream *stream_of(int stream) { return &rig->model.streams[stream]; }
static inline bool can_finish(int stream) {
  return stream_run(stream_of(stream), stream_position(stream_of(stream)));
}
static inline enum step_state state(enum step step) { return rig->ladder.report.steps[step].state; }

void finish(void);

/* Criterion only warns of a crash in a suite's teardown, so the rig ends inside the test. */
#define RIG_TEST(suite, name)                                                                      \
  static void suite##_##name##_body(void);                                                         \
  Test(suite, name, .timeout = 120) {                                                              \
    start();                                                                                       \
    suite##_##name##_body();                                                                       \
    finish();                                                                                      \
  }                                                                                                \
  static void suite##_##name##_body(void)
