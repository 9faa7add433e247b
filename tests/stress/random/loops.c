/* Under GPUSHIM_MODE=fit, a seeded step is repeated, so that pages move by the plan. Tensors of any
 * length share pages, and now and then the program departs from its step, so the plan is wrong. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/hiding.h"
#include "tests/support/harness/segment.h"
#include "tests/support/staged/host.h"

#define LIMIT (512 * MIB)
enum { TENSORS = 28, LASTING = 12, ACTS = 120, STEPS = 24 };
#define PLACE (SEGMENT_PAGES * SEGMENT_PAGE / TENSORS / KIB * KIB)

static struct tensor {
  CUdeviceptr address; /* 0 unless it is live */
  size_t offset, bytes;
  uint8_t values[2]; /* of its two halves */
  CUstream stream;
  struct hidden hidden;
} tensors[TENSORS];
static struct segment segment;
static uint64_t progress;

static uint64_t below(uint64_t *state, uint64_t bound) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (*state >> 24) % bound;
}

static void retire_one(void) { (void)sim_retire_random(&progress); }

static void launch(const struct tensor *tensor, sim_action action, size_t half, bool rereads) {
  sim_work work = {action, tensor->address + half * tensor->bytes / 2, tensor->bytes / 2,
                   .value = tensor->values[half]};
  if (!half) work = through(&tensor->hidden, work);
  OK(cuLaunchKernel(sim_function(), 1024, 1, 1, 256, 1, 1, rereads ? 48 * KIB : 0, tensor->stream,
                    (void *[]){&work}, NULL));
}

static void paint(struct tensor *tensor, size_t half) {
  tensor->values[half] = (uint8_t)below(&progress, SIM_DIRTY);
  launch(tensor, SIM_PAINT, half, false);
}

static void end(struct tensor *tensor) {
  for (size_t half = 0; half < 2; half++) launch(tensor, SIM_CHECK, half, false);
  unhide(&tensor->hidden, tensor->stream);
  tensor_end(&segment, tensor->offset, tensor->bytes);
  tensor->address = 0;
}

/* It draws as many numbers each time, so that one act's outcome does not shift the next. */
static void act(uint64_t *script) {
  size_t number = below(script, TENSORS);
  uint64_t choice = below(script, 100);
  size_t half = below(script, 2);
  enum hiding way = (enum hiding)below(script, HIDINGS);
  struct tensor *tensor = &tensors[number];
  if (!tensor->address) {
    tensor->address = tensor_begin(&segment, tensor->offset, tensor->bytes);
    paint(tensor, 0);
    paint(tensor, 1);
  } else if (choice < 30 && number >= LASTING) {
    end(tensor);
  } else if (choice < 33) {
    unhide(&tensor->hidden, tensor->stream);
    if (half) tensor->hidden = hide(way, tensor->address, number, tensor->stream);
  } else if (choice < 45 && number % 2) {
    paint(tensor, half);
  } else {
    launch(tensor, SIM_CHECK, half, choice % 2);
  }
  retire_one();
  AT_MOST(counters().held, LIMIT);
  const char *broken = host_broken_rule();
  if (broken) fail(HERE, "%s", broken);
}

static void run_a_loop(void) {
  uint64_t seed = progress = setting_number("SEED");
  sim_set_eager(seed % 2);
  host_on_sleep(retire_one);
  start();
  CUstream streams[] = {new_stream(), new_stream(), NULL};
  size_t offset = 0;
  for (struct tensor *tensor = tensors; tensor < tensors + TENSORS; tensor++) {
    bool is_short = (tensor - tensors) % 6 == 5;
    size_t bytes = is_short ? KIB : PLACE - below(&progress, PLACE / KIB / 2) * KIB;
    *tensor = (struct tensor){
        .offset = offset, .bytes = bytes, .stream = streams[below(&progress, COUNT(streams))]};
    offset += bytes;
  }
  for (int step = 0; step < (is_sanitized() ? STEPS / 3 : STEPS); step++) {
    uint64_t script = seed;
    for (int i = 0; i < ACTS; i++) act(step % 6 == 5 && !below(&progress, 8) ? &progress : &script);
    for (size_t i = LASTING; i < TENSORS; i++)
      if (tensors[i].address) end(&tensors[i]);
    if (!below(&progress, 4)) host_pass(below(&progress, 3000));
  }
  for (size_t i = 0; i < LASTING; i++)
    if (tensors[i].address) end(&tensors[i]);
  OK(cuCtxSynchronize());
  AT_LEAST(counters().moved, LIMIT / 4);
}

#define SETTINGS FITTING, "PRELOAD=", "GPUSHIM_LIMIT=512M", "GPUSHIM_LOG_FILE=log"

CASE(a_loop_keeps_its_contents, POOL, .env = {SETTINGS},
     .each = {"SEED=1", "SEED=2", "SEED=3", "SEED=4", "SEED=5", "SEED=6"}) {
  run_a_loop();
}

CASE(so_it_does_with_every_page_mapped, POOL, .env = {SETTINGS, "GPUSHIM_PAGING=mapped"},
     .each = {"SEED=1", "SEED=2"}) {
  run_a_loop();
}
