/* What a job that is larger than the card is told: its need, the card's wait, and what is faster.
 */
#include "tests/integration/locations.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/segment.h"
#include "tests/support/harness/text.h"

#include <stdlib.h>

#define SMALL_CARD "GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=512M", "SIM_PARAMETERS=1", "SIM_EAGER=1"
/* If memory took no time, any kernel could pass for a lookup, and any wait for the host's noise. */
#define SLOW_BUS SMALL_CARD, "SIM_BUS=16M"
#define ADVICE "what would be faster? "

enum { LAYERS = 12, STEPS = 12 };

/* Each tensor has whole pages of the segment, and a size that no other kind has. */
struct tensor {
  size_t offset, bytes;
};

static struct segment segment;

static struct tensor place(size_t page, size_t pages, size_t kind) {
  return (struct tensor){page * SEGMENT_PAGE, pages * SEGMENT_PAGE - kind * MIB};
}

/* As a matrix product does, so that the tensor is worth having on the card. */
static void work_on(struct tensor tensor, sim_action action, int value) {
  sim_work work = {.action = action,
                   .address = segment.base + tensor.offset,
                   .bytes = tensor.bytes,
                   .value = (uint8_t)value};
  OK(cuLaunchKernel(sim_function(), 1024, 1, 1, 256, 1, 1, 48 * KIB, NULL, (void *[]){&work},
                    NULL));
}

static struct tensor make(struct tensor tensor, int value) {
  tensor_begin(&segment, tensor.offset, tensor.bytes);
  work_on(tensor, SIM_PAINT, value);
  return tensor;
}

static void drop(struct tensor tensor, int value) {
  work_on(tensor, SIM_CHECK, value);
  tensor_end(&segment, tensor.offset, tensor.bytes);
}

static size_t number_named(const char *name) {
  const char *text = getenv(name);
  return text ? strtoul(text, NULL, 10) : 0;
}

/* A layer has a page of weights and, by these variables, pages of other data. */
CASE(train_in_layers, HELPER) {
  const size_t states = number_named("STATES"), batch = number_named("BATCH");
  const size_t gradients = number_named("GRADIENTS");
  const size_t pages = 1 + states + batch + gradients;
  start();
  for (size_t i = 0; i < LAYERS; i++) {
    make(place(i * pages, 1, 0), 1);
    if (states) make(place(i * pages + 1, states, 1), 1);
  }
  sleep_ms((unsigned)number_named("LOADING_MS"));
  for (int step = 2; step < STEPS + 2; step++) {
    uint64_t began = now_ms();
    for (size_t i = 0; i < LAYERS; i++) {
      work_on(place(i * pages, 1, 0), SIM_CHECK, 1);
      if (batch) make(place(i * pages + 1 + states, batch, 2), step);
    }
    for (size_t i = LAYERS; i--;) {
      work_on(place(i * pages, 1, 0), SIM_CHECK, 1);
      if (batch) drop(place(i * pages + 1 + states, batch, 2), step);
      if (gradients) make(place((i + 1) * pages - 1, 1, 0), step);
    }
    for (size_t i = 0; i < LAYERS; i++) {
      if (states) work_on(place(i * pages + 1, states, 1), SIM_PAINT, step);
      if (gradients) drop(place((i + 1) * pages - 1, 1, 0), step);
    }
    OK(cuCtxSynchronize());
    /* As long again in which nothing waits, as often as is asked. */
    sleep_ms((unsigned)(number_named("REST") * (now_ms() - began + 1)));
  }
  /* The later steps end with the last call, so this puts the last rest among them. */
  work_on(place(0, 1, 0), SIM_CHECK, 1);
  OK(cuCtxSynchronize());
}

/* Each step reads a layer's weights and, with CACHE, copies its cache into a longer tensor. */
CASE(decode_in_layers, HELPER) {
  const bool has_cache = getenv("CACHE");
  const size_t weights = has_cache ? 1 : 2, pages = has_cache ? 5 : 2;
  struct tensor caches[LAYERS] = {0};
  start();
  for (size_t i = 0; i < LAYERS; i++) make(place(i * pages, weights, 0), 1);
  for (int step = 1; step <= 2 * STEPS; step++)
    for (size_t i = 0; i < LAYERS; i++) {
      work_on(place(i * pages, weights, 0), SIM_CHECK, 1);
      if (!has_cache) continue;
      struct tensor longer = place(i * pages + 1 + 2 * ((size_t)step % 2), 2, 4);
      longer.bytes += (size_t)step * 64 * KIB;
      make(longer, step);
      if (caches[i].bytes) drop(caches[i], step - 1);
      caches[i] = longer;
    }
  OK(cuCtxSynchronize());
}

static const char *said_by(const char *job) {
  const char *text = output_of(0, HELPER_COMMAND(job));
  if (occurrences(text, "gpushim: ") > 3) fail(HERE, "more than three lines:\n%s", text);
  return text;
}

CASE(a_job_that_fits_hears_nothing, POOL, .env = {SMALL_CARD}) {
  EQUAL(*said_by("train_in_layers"), 0);
}

CASE(the_answer_has_the_figures_of_the_statistics, POOL,
     .env = {SLOW_BUS, "BATCH=1", "GPUSHIM_STATS=stats.json", "GPUSHIM_TRACE=trace.json"}) {
  uint64_t began = now_ms();
  const char *text = said_by("train_in_layers");
  uint64_t took_ns = (now_ms() - began + 1) * MILLISECOND;
  const char *stats = contents_of("stats.json");
  EQUAL(number_in(stats, "peak_need"), 768 * MIB);
  HOLDS(text, "gpushim: on device 0 the job needed 768.0 MiB, 150% of the 512.0 MiB that it had");
  BETWEEN(number_in(stats, "peak_host"), 256 * MIB, GIB);
  uint64_t wait = number_in(stats, "stalled_ns") + number_in(stats, "in_place_ns");
  uint64_t share = strtoul(after(text, "for the bus, "), NULL, 10);
  /* The answer is given after the statistics are written, so its run is a little longer. */
  BETWEEN(share, 100 * wait / took_ns, 100 * wait / number_in(stats, "run_ns") + 1);
  const char *trace = contents_of("trace.json");
  HOLDS(after(trace, "\"name\":\"cost\""), "needed 768.0 MiB, 150% of");
  HOLDS(trace,
        formatted("\"stalled_ns\":%zu,\"in_place_ns\":%zu,\"steps\"",
                  (size_t)number_in(stats, "stalled_ns"), (size_t)number_in(stats, "in_place_ns")));
}

CASE(run_gives_the_answer_once, BARE, .env = {SLOW_BUS, "BATCH=1"}) {
  const char *text = output_of(0, GPUSHIM_COMMAND, "run", HELPER_COMMAND("train_in_layers"));
  EQUAL(occurrences(text, "needed 768.0 MiB, 150% of"), 1);
  EQUAL(occurrences(text, ADVICE), 1);
  AT_MOST(occurrences(text, "gpushim: "), 3);
}

CASE(what_cannot_page_counts_in_the_need, POOL, .env = {SMALL_CARD}) {
  start();
  for (int i = 0; i < 64; i++) allocate(MIB);
  OK(sim_kernel(NULL, allocate(128 * MIB), 128 * MIB));
  EQUAL(counters().peak_need, 192 * MIB);
  EQUAL(counters().in_place_ns + counters().peak_host, 0);
}

CASE(reading_in_place_counts_for_no_longer_than_the_kernel_took, POOL,
     .env = {"GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=512M", "SIM_PARAMETERS=1"},
     .says = "is an estimate, for kernels that read host memory") {
  start();
  CUdeviceptr block = allocate(12 * GIB);
  uint64_t began = now_ms();
  OK(sim_timed(NULL, block, 12 * GIB, 30));
  OK(cuCtxSynchronize());
  uint64_t took = now_ms() - began + 1;
  EVENTUALLY(counters().in_place_ns);
  BETWEEN(counters().in_place_ns, 20 * MILLISECOND, took * MILLISECOND);
}

CASE(activations_point_to_the_batch_that_fits, POOL, .env = {SLOW_BUS, "BATCH=4"}) {
  /* The weights leave 128 MiB for 1512 MiB of activations. */
  const char *advice = after(said_by("train_in_layers"), ADVICE "Activations take 1.5 GiB: use ");
  HOLDS(advice, "a smaller batch (5% of");
}

CASE(state_points_to_the_optimiser_and_gradients_are_no_activations, POOL,
     .env = {SLOW_BUS, "STATES=2", "GRADIENTS=1"}) {
  const char *text = said_by("train_in_layers");
  HOLDS(text, ADVICE "Data that lasts and changes");
  EQUAL(occurrences(text, "Activations"), 0);
}

CASE(weights_point_to_fewer_bits, POOL, .env = {SLOW_BUS}) {
  const char *text = said_by("decode_in_layers");
  HOLDS(text, ADVICE "Weights that never change");
  EQUAL(occurrences(text, "Activations") + occurrences(text, "Data that"), 0);
}

CASE(a_growing_cache_is_not_taken_for_activations, POOL, .env = {SLOW_BUS, "CACHE=1"}) {
  const char *text = said_by("decode_in_layers");
  HOLDS(text, ADVICE "Data that grows with each step");
  EQUAL(occurrences(text, "Activations"), 0);
}

CASE(a_job_that_seldom_waits_gets_no_advice, POOL, .env = {SLOW_BUS, "BATCH=1", "REST=14"}) {
  const char *text = said_by("train_in_layers");
  HOLDS(text, "the card waited");
  EQUAL(occurrences(text, ADVICE), 0);
}

CASE(the_later_steps_leave_out_the_start, POOL,
     .env = {SLOW_BUS, "BATCH=1", "LOADING_MS=500", "GPUSHIM_STATS=stats.json"}) {
  HOLDS(said_by("train_in_layers"), ADVICE "Activations");
  const char *stats = contents_of("stats.json");
  BETWEEN(number_in(stats, "later_ns"), 1, number_in(stats, "run_ns") - 500 * MILLISECOND);
  BETWEEN(number_in(stats, "later_wait_ns"), 1,
          number_in(stats, "stalled_ns") + number_in(stats, "in_place_ns") - 1);
}

CASE(a_job_that_mostly_waits_is_told_once_while_it_runs, POOL, .env = {SMALL_CARD},
     .says = "this job is slow: device 0 has waited for the bus") {
  start();
  /* Each stream stands idle until the other's kernel has let go of the card. */
  CUstream streams[] = {new_stream(), new_stream()};
  CUdeviceptr blocks[] = {allocate(448 * MIB), allocate(448 * MIB)};
  for (size_t i = 0; !logged("is slow"); i++) {
    AT_MOST(i, 20);
    OK(sim_timed(streams[i % 2], blocks[i % 2], 448 * MIB, 700));
  }
  OK(cuCtxSynchronize());
  sleep_ms(300);
}
