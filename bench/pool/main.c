/* Times the pool alone. Each row is the median of its rounds, for one free and one allocation. */
#include "bench/pool/stub.h"
#include "pool/pool.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 5, PAIRS = 200000, CHURN_BLOCKS = 512, THREADS = 8, BUSY_LAG = 64 };

enum store { CACHE, ARENA, ARENA_BUSY /* with a launch before each free, and the card behind */ };
static const char *const store_names[] = {"cache", "arena", "arena, busy"};

static struct pool *pool;
static struct context_cache *cache;
static struct account *account;

/* One thread with its stream and its live blocks. */
struct client {
  _Alignas(2 * CACHE_LINE) enum store store;
  struct request request;
  uint64_t least, doublings; /* of the sizes */
  uint64_t random;
  uint64_t *blocks;
  size_t count;
};

static void need(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "bench-pool: cannot %s\n", what);
  exit(1);
}

static void open_pool(void) {
  pool = pool_create(
      &stub_backend, NULL,
      (struct pool_settings){.total = STUB_CARD, .limit = UINT64_MAX, .idle = 2000 * MILLISECOND});
  need(pool && (cache = pool_add_context_cache(pool, &cache)) &&
           (account = pool_add_account(pool, NULL)),
       "get host memory");
}

static uint64_t draw(struct client *client, uint64_t below) {
  client->random = client->random * UINT64_C(6364136223846793005) + 1;
  return (client->random >> 32) * below >> 32;
}

static void allocate(struct client *client, uint64_t *address) {
  struct request *request = &client->request;
  request->bytes = client->least << draw(client, client->doublings);
  if (client->doublings) request->bytes += draw(client, request->bytes);
  need(pool_allocate(pool, request, address) == STATUS_OK, "allocate");
}

static void start(struct client *client, enum store store, size_t count, uint64_t least,
                  uint64_t doublings) {
  static uint64_t ids;
  *client = (struct client){
      .store = store,
      .request = {.account = store == CACHE ? NULL : account, .cache = cache, .thread = client},
      .least = least,
      .doublings = doublings,
      .random = 1,
      .count = count,
      .blocks = calloc(count + CACHE_LINE, sizeof(uint64_t))};
  need(client->blocks, "get host memory");
  if (store != CACHE)
    need(pool_open_lane(pool, ++ids, (struct queue){&cache, client}, (struct lane_traits){0},
                        client, &client->request.lane) == STATUS_OK,
         "open a lane");
  stub_lag = store == ARENA_BUSY ? BUSY_LAG : 0;
  for (size_t i = 0; i < count; i++) allocate(client, &client->blocks[i]);
}

static void *replace_blocks(void *argument) {
  struct client *client = argument;
  struct block_info info;
  struct free_request request = {.thread = client, .lane = client->request.lane};
  for (int i = 0; i < PAIRS; i++) {
    uint64_t *block = &client->blocks[draw(client, client->count)];
    if (client->store == ARENA_BUSY) pool_seal(pool, client);
    need(pool_free(pool, &request, *block, &info) == STATUS_OK, "free");
    allocate(client, block);
  }
  return NULL;
}

static double time_round(struct client *clients, int count) {
  pthread_t threads[THREADS];
  uint64_t started = stub_backend.now(NULL);
  for (int i = 1; i < count; i++)
    need(!pthread_create(&threads[i], NULL, replace_blocks, &clients[i]), "start a thread");
  (void)replace_blocks(clients);
  for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
  return (double)(stub_backend.now(NULL) - started) / PAIRS / count;
}

static int by_value(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) -
         (*(const double *)left < *(const double *)right);
}

static double host_bytes(void) {
  struct mallinfo2 info = mallinfo2();
  return (double)(info.uordblks + info.hblkhd);
}

struct work {
  const char *group, *name;
  int threads;
  size_t blocks; /* live in each thread */
  uint64_t least, doublings;
};

/* The first round warms up. The counts are those of the first thread. */
static void measure(const struct work *work, enum store store) {
  struct client clients[THREADS];
  open_pool();
  /* The arena's tables do not grow with the blocks, and only the pages in use take memory. */
  start(&clients[0], store, 1, BLOCK_ALIGNMENT, 0);
  free(clients[0].blocks);
  double before = host_bytes();
  for (int i = 0; i < work->threads; i++)
    start(&clients[i], store, work->blocks, work->least, work->doublings);
  (void)time_round(clients, work->threads);
  stub_counts = (struct stub_counts){0};
  double times[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) times[round] = time_round(clients, work->threads);
  qsort(times, ROUNDS, sizeof *times, by_value);

  double pairs = (double)ROUNDS * PAIRS;
  printf("%-7s %-22s %-12s %7.1f %7.1f %7.1f %7.3f %8.4f", work->group, work->name,
         store_names[store], times[ROUNDS / 2], times[0], times[ROUNDS - 1],
         (double)stub_counts.calls / pairs,
         100 * (double)(stub_counts.blocks + stub_counts.pages) / pairs);
  if (work->doublings)
    printf(" %9.2f", (double)pool_totals(pool).held / (double)pool_totals(pool).live);
  if (work->blocks > CHURN_BLOCKS)
    printf(" %12.0f", (host_bytes() - before) / (double)work->blocks - sizeof(uint64_t));
  putchar('\n');
  for (int i = 0; i < work->threads; i++) free(clients[i].blocks);
  pool_destroy(pool);
}

static void *do_nothing(void *argument) { return argument; }

int main(int argc, char **argv) {
  static const struct work works[] = {
      {"pairs", "4 KiB", 1, 1, 4 * KIB, 0},
      {"pairs", "4 MiB", 1, 1, 4 * MIB, 0},
      {"pairs", "1 GiB", 1, 1, GIB, 0},
      {"churn", "256 B to 64 MiB", 1, CHURN_BLOCKS, 256, 18},
      {"threads", "8 with 4 MiB pairs", THREADS, 1, 4 * MIB, 0},
      {"threads", "8 with churn", THREADS, CHURN_BLOCKS / THREADS, 256, 18},
      {"growth", "100,000 live blocks", 1, 100000, 256, 4},
      {"growth", "1,000,000 live blocks", 1, 1000000, 256, 4},
  };
  /* glibc's locks are cheaper until a process has had a second thread, as every CUDA program has.
   */
  pthread_t thread;
  need(!pthread_create(&thread, NULL, do_nothing, NULL) && !pthread_join(thread, NULL),
       "start a thread");

  bool found = false;
  for (size_t i = 0; argc <= 2 && i < sizeof works / sizeof *works; i++) {
    if (argc == 2 && strcmp(argv[1], works[i].group) != 0) continue;
    if (!found)
      printf("%-43s %7s %7s %7s %7s %8s %9s %12s\n", "for one free and one allocation", "ns",
             "least", "most", "calls", "% missed", "held/live", "host B/block");
    found = true;
    for (int store = CACHE; store <= ARENA_BUSY; store++) measure(&works[i], (enum store)store);
  }
  if (!found) fputs("usage: bench-pool [pairs | churn | threads | growth]\n", stderr);
  return found ? 0 : 2;
}
