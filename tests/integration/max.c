/* Mojo's runtime, whose frees wait behind events of its own. */
#include "tests/support/guests/max.h"
#include "tests/integration/locations.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/program.h"

#include <dlfcn.h>
#include <string.h>

#define CREATE "AsyncRT_DeviceContext_createBuffer_async"
#define CALL(function) AS(function, dlsym(runtime, #function))
#define EVERY_ROUTE .each = {"ROUTE=linked", "ROUTE=extension", "ROUTE=handle", "ROUTE=default"}
#define COLLECTED .says = "frees that MAX had queued"

enum { LARGE_BUFFERS = 15 };

static void *runtime;
static __typeof__(&max_program_create) create;
static CUstream stream;

static void load(void) {
  start();
  stream = new_stream();
  bool global = setting_is("ROUTE", "linked") || setting_is("ROUTE", "default");
  runtime = dlopen(MAX_RUNTIME, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
  EXPECT(runtime);
  void *function = NULL;
  if (setting_is("ROUTE", "linked") || setting_is("ROUTE", "extension"))
    function = dlsym(dlopen(MAX_PROGRAM, RTLD_NOW), "max_program_create");
  else
    function = dlsym(global ? RTLD_DEFAULT : runtime, CREATE);
  EXPECT(function);
  create = AS(max_program_create, function);
}

/* Null if memory ran out. */
static void *buffer_of(size_t bytes) {
  void *buffer = NULL;
  void *address = NULL;
  const char *error = create(&buffer, &address, stream, bytes / 4, 4);
  if (error) {
    EXPECT(strstr(error, "OUT_OF_MEMORY"));
    CALL(AsyncRT_DeviceContext_strfree)(error);
  }
  EQUAL(CALL(max_errors_held)(), 0);
  return error ? NULL : buffer;
}

static void fill_and_drop(void) {
  void *large[LARGE_BUFFERS];
  load();
  for (size_t i = 0; i < LARGE_BUFFERS; i++) EXPECT((large[i] = buffer_of(GIB)) && buffer_of(MIB));
  OK(sim_parked(stream, 0, 0, GATE));
  for (size_t i = 0; i < LARGE_BUFFERS; i++) CALL(AsyncRT_DeviceBuffer_release)(large[i]);
}

static void expect_rescue(void) {
  fill_and_drop();
  if (!running(PRELOADED)) {
    EXPECT(!buffer_of(8 * GIB));
    return;
  }
  open_when_awaited(GATE);
  EXPECT(buffer_of(8 * GIB));
  EQUAL(counters().rescues, 1);
  EQUAL(counters().failures, 0);
  EQUAL(logged("gpushim"), 1);
}

CASE(buffers_that_max_has_dropped_are_waited_for, ALWAYS | OFF, EVERY_ROUTE, COLLECTED) {
  expect_rescue();
}

CASE(pages_that_max_has_dropped_are_waited_for, BARE | POOL, .env = {"MAX_STORE=pages"},
     COLLECTED) {
  expect_rescue();
}

CASE(max_is_drained_before_anything_spills, POOL, .env = {"GPUSHIM_SPILL=16G"}, COLLECTED) {
  expect_rescue();
  EQUAL(sim_host_bytes(), 0);
}

CASE(the_wait_for_max_has_a_deadline, POOL, .env = {"GPUSHIM_DRAIN_TIMEOUT=200ms"}, .talks = true) {
  fill_and_drop();
  uint64_t before = now_ms();
  EXPECT(!buffer_of(8 * GIB));
  AT_LEAST(now_ms() - before, 199);
  EQUAL(counters().rescues, 0);
  EQUAL(counters().failures, 1);
}

CASE(a_buffer_that_cannot_fit_is_one_failure, POOL, .talks = true) {
  load();
  EXPECT(buffer_of(12 * GIB) && !buffer_of(8 * GIB));
  EQUAL(counters().rescues, 0);
  EQUAL(counters().failures, 1);
  AT_LEAST(logged("out of memory"), 1);
}

CASE(idle_memory_serves_max_without_a_wait, ALWAYS, .env = {"MAX_STORE=pages"}) {
  load();
  OK(cuMemFree(allocate(256 * MIB)));
  OK(sim_parked(stream, 0, 0, GATE));
  EXPECT(buffer_of(CARD - 128 * MIB));
}

CASE(max_is_not_found_where_it_is_not_loaded, ALWAYS) {
  EXPECT(!dlsym(RTLD_DEFAULT, CREATE) && dlerror());
  EXPECT(!dlsym(dlopen(NULL, RTLD_NOW), CREATE) && dlerror());
}
