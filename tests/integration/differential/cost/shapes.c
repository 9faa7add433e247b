/* The shapes of real programs. Each frees all that it allocates after the meter's start. */
#include "tests/integration/differential/cost/cost.h"
#include <pthread.h>

static size_t lesser(size_t a, size_t b) { return a < b ? a : b; }

static void give_all(Block *blocks, size_t count, CUstream stream) {
  for (size_t i = 0; i < count; i++) give(&blocks[i], stream);
}

/* Each stage has a stream. It waits for the stage before, allocates its output and frees its input.
 * The first stage waits for the last, so that only a few items are under way at once. */
void pipeline(Job *job) {
  enum { MOST_STAGES = 5, MOST_DEPTH = 3, ROUNDS = 6, ITEMS = 16 };
  size_t stages = 2 + below(job, MOST_STAGES - 1);
  size_t depth = 1 + below(job, MOST_DEPTH);
  CUstream lanes[MOST_STAGES];
  CUevent finished[MOST_DEPTH];
  CUevent passed = new_event();
  for (size_t i = 0; i < MOST_STAGES; i++) lanes[i] = new_stream();
  for (size_t i = 0; i < MOST_DEPTH; i++) finished[i] = new_event();
  for (size_t round = 0; round < ROUNDS; round++) {
    size_t bytes[MOST_STAGES];
    size_t most = size_between(job, job->largest / 256, job->largest);
    for (size_t i = 0; i < MOST_STAGES; i++) bytes[i] = size_between(job, most / 4, most);
    stall(lanes[0]);
    for (size_t item = 0; item < ITEMS; item++) {
      Block input = {0};
      for (size_t stage = 0; stage < stages; stage++) {
        bool is_last = stage == stages - 1;
        MUST(cuStreamWaitEvent(lanes[stage], stage ? passed : finished[item % depth], 0));
        Block output = is_last ? (Block){0} : take(job, bytes[stage], lanes[stage]);
        if (stage) use(input, lanes[stage]);
        give(&input, lanes[stage]);
        input = output;
        MUST(cuEventRecord(is_last ? finished[item % depth] : passed, lanes[stage]));
      }
    }
    point_of_need("queued");
    resume();
    MUST(cuCtxSynchronize());
  }
}

/* Each phase allocates many blocks of about one size. A few of them outlive it by two phases. */
void phases(Job *job) {
  enum { PHASES = 8, OVERLAP = 3, MOST_BLOCKS = 600 };
  static Block blocks[OVERLAP][MOST_BLOCKS];
  for (size_t phase = 0; phase < PHASES; phase++) {
    Block *own = blocks[phase % OVERLAP];
    give_all(own, MOST_BLOCKS, job->stream);
    size_t most = size_between(job, 16 * KIB, job->largest);
    size_t count = lesser(4 * job->largest / most, MOST_BLOCKS);
    size_t least = below(job, 2) ? most : most / 2;
    for (size_t i = 0; i < count; i++)
      own[i] = take(job, size_between(job, least, most), job->stream);
    point_of_need("full");
    for (size_t i = 0; i < count; i++)
      if (below(job, 16)) give(&own[i], job->stream);
    if (below(job, 2)) continue; /* the next phase finds these frees pending */
    MUST(cuStreamSynchronize(job->stream));
    point_of_need("survivors");
  }
  for (size_t i = 0; i < OVERLAP; i++) give_all(blocks[i], MOST_BLOCKS, job->stream);
}

/* A server makes a stream for each request, and every request waits for the same earlier work. */
void streams(Job *job) {
  enum { ROUNDS = 6, REQUESTS = 100 };
  CUevent ready = new_event();
  for (size_t round = 0; round < ROUNDS; round++) {
    size_t most = size_between(job, job->largest / 2048, job->largest / 32);
    stall(job->stream);
    MUST(cuEventRecord(ready, job->stream));
    for (size_t request = 0; request < REQUESTS; request++) {
      CUstream stream = new_stream();
      MUST(cuStreamWaitEvent(stream, ready, 0));
      Block block = take(job, size_between(job, most / 64, most), stream);
      give(&block, stream);
      MUST(cuStreamDestroy(stream));
    }
    point_of_need("queued");
    resume();
    MUST(cuCtxSynchronize());
  }
}

enum { SLOTS = 128 };

/* Replaces random blocks with others of random sizes, within a budget of live bytes. */
typedef struct Churn {
  Job job;
  size_t least, most, budget;
  size_t steps, steps_between_waits;
  size_t live;
  Block slots[SLOTS];
} Churn;

static void *churn(void *argument) {
  Churn *self = argument;
  Job *job = &self->job;
  MUST(cuCtxSetCurrent(job->context));
  for (size_t step = 0; step < self->steps; step++) {
    if (step % self->steps_between_waits == 0) MUST(cuStreamSynchronize(job->stream));
    Block *slot = &self->slots[below(job, SLOTS)];
    size_t bytes = size_between(job, self->least, self->most);
    self->live -= slot->bytes;
    give(slot, job->stream);
    if (self->live + bytes > self->budget) continue;
    *slot = take(job, bytes, job->stream);
    self->live += bytes;
  }
  return NULL;
}

static void churn_in_rounds(Churn *self) {
  for (size_t round = 0; round < 5; round++) {
    churn(self);
    point_of_need("churned");
  }
  give_all(self->slots, SLOTS, self->job.stream);
}

void sizes(Job *job) {
  churn_in_rounds(&(Churn){.job = *job,
                           .least = 1,
                           .most = job->largest,
                           .budget = 8 * job->largest,
                           .steps = 400,
                           .steps_between_waits = 100});
}

/* Under 2.5% of the card is free, and the program needs up to half of that. */
void crowded(Job *job) {
  size_t room = job->largest / 4 * 3;
  CUdeviceptr ballast = 0;
  MUST(cuMemAlloc(&ballast, meter_free_bytes() - room));
  meter_start();
  churn_in_rounds(&(Churn){.job = *job,
                           .least = 4 * KIB,
                           .most = room / 16,
                           .budget = room / 2,
                           .steps = 200,
                           .steps_between_waits = 20});
}

void threads(Job *job) {
  enum { THREADS = 4, ROUNDS = 3 };
  static Churn churns[THREADS];
  pthread_t running[THREADS];
  for (size_t i = 0; i < THREADS; i++) {
    churns[i] = (Churn){.job = *job,
                        .least = 256,
                        .most = job->largest / 64,
                        .budget = job->largest,
                        .steps = 300,
                        .steps_between_waits = 100};
    churns[i].job.random += below(job, UINT32_MAX);
    churns[i].job.stream = new_stream();
  }
  for (size_t round = 0; round < ROUNDS; round++) {
    for (size_t i = 0; i < THREADS; i++)
      if (pthread_create(&running[i], NULL, churn, &churns[i]))
        must("pthread_create", CUDA_ERROR_OPERATING_SYSTEM);
    for (size_t i = 0; i < THREADS; i++) pthread_join(running[i], NULL);
    point_of_need("churned");
  }
  for (size_t i = 0; i < THREADS; i++) give_all(churns[i].slots, SLOTS, churns[i].job.stream);
}
