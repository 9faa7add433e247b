#include "tests/stress/threads/race.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { ACTORS_MAX = 24, RACE_MS = 600, ROUNDS_MIN = 5 };

static struct runner {
  pthread_t thread;
  act *act;
  _Atomic uint64_t rounds;
} runners[ACTORS_MAX];
static size_t runner_count;
static pthread_t card;
static pthread_barrier_t gun;
static atomic_bool actors_stop, card_stops;

/* One case exits while threads are still coming and going. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void) {
  return "halt_on_error=1:atexit_sleep_ms=0:report_thread_leaks=0";
}

uint64_t below(struct actor *actor, uint64_t bound) {
  actor->random = actor->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (actor->random >> 24) % bound;
}

/* The library starts inside the race, too. */
static void *run_actor(void *argument) {
  struct runner *runner = argument;
  uint64_t number = (uint64_t)(runner - runners) + 1;
  pthread_barrier_wait(&gun);
  start();
  struct actor actor = {new_stream(), number, number << 32};
  while (!atomic_load_explicit(&actors_stop, memory_order_relaxed)) {
    runner->act(&actor);
    atomic_fetch_add_explicit(&runner->rounds, 1, memory_order_relaxed);
    /* With fewer cores than threads, this is what interleaves them finely. */
    if (!below(&actor, 4)) usleep(50);
  }
  OK(cuStreamSynchronize(actor.stream));
  OK(cuStreamDestroy(actor.stream));
  return NULL;
}

static void *run_card(void *unused) {
  for (uint64_t seed = 1; !atomic_load_explicit(&card_stops, memory_order_relaxed); usleep(200))
    for (int i = 0; i < 256 && sim_retire_random(&seed);) i++;
  return unused;
}

void race_start(act *const *acts) {
  for (runner_count = 0; acts[runner_count]; runner_count++) EXPECT(runner_count < ACTORS_MAX);
  EXPECT(pthread_barrier_init(&gun, NULL, (unsigned)runner_count) == 0);
  EXPECT(pthread_create(&card, NULL, run_card, NULL) == 0);
  for (size_t i = 0; i < runner_count; i++) {
    runners[i].act = acts[i];
    EXPECT(pthread_create(&runners[i].thread, NULL, run_actor, &runners[i]) == 0);
  }
  sleep_ms(RACE_MS);
  for (size_t i = 0; i < runner_count; i++)
    while (atomic_load_explicit(&runners[i].rounds, memory_order_relaxed) < ROUNDS_MIN) sleep_ms(5);
}

void race_stop(void) {
  atomic_store_explicit(&actors_stop, true, memory_order_relaxed);
  for (size_t i = 0; i < runner_count; i++) EXPECT(pthread_join(runners[i].thread, NULL) == 0);
  atomic_store_explicit(&card_stops, true, memory_order_relaxed);
  EXPECT(pthread_join(card, NULL) == 0);
}
