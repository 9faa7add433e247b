/* Runs random programs against the library, each in a process of its own: see world.h.
 *
 *   random [--seed N] [--seconds N] [--operations N] [--verbose]
 *
 * Seeds count up from the first until either bound is met. Without a bound, only that seed runs. */
#include "include/gpushim.h"
#include "tests/stress/random/world.h"

#include <errno.h>
#include <ftw.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PROGRAM_LENGTH = 4000, PROGRAM_DEADLINE_S = 60, REPLAY_EVERY = 16, EXIT_USAGE = 2 };

static void retire_some(void) {
  for (uint64_t count = 1 + below(12); count; count--) retire_work();
}

static void pass_time(void) { host_pass(below(120)); }
static void trim(void) { digest(gpushim_trim(pick_device()->ordinal)); }

static void start_afresh(void) {
  free_all_blocks();
  if (one_in(2)) audit_idle_release();
  audit_empty_cards();
}

#define OPERATION(function, weight)                                                                \
  { #function, function, weight }
static const struct operation {
  const char *name;
  void (*run)(void);
  unsigned weight;
} operations[] = {
    OPERATION(allocate_block, 1000),
    OPERATION(free_block, 850),
    OPERATION(use_block, 200),
    OPERATION(retire_some, 300),
    OPERATION(synchronize, 60),
    OPERATION(audit_accounts, 200),
    OPERATION(query_block, 40),
    OPERATION(change_pool, 40),
    OPERATION(replace_stream, 30),
    OPERATION(capture, 30),
    OPERATION(pass_time, 20),
    OPERATION(toggle_context, 15),
    OPERATION(trim, 5),
    OPERATION(free_all_blocks, 5),
    OPERATION(audit_idle_release, 2),
    OPERATION(start_afresh, 1),
    OPERATION(enable_peer, 2),
};

/* In memory that is shared with the program's process, so that it outlasts an abort. */
static struct result {
  uint64_t operations, digest, blocks, refusals, rescues;
  const char *last;
} * result;

/* Each program leaves some operations out, since one of them can hide another's faults. */
static size_t fill_urn(const struct operation **urn) {
  size_t count = 0;
  for (const struct operation *next = operations; next < operations + COUNT(operations); next++) {
    if (next > operations + 1 && one_in(4)) continue;
    for (unsigned i = 0; i < next->weight; i++) urn[count++] = next;
  }
  return count;
}

static _Noreturn void run_seed(uint64_t seed) {
  static const struct operation *urn[4096];
  alarm(PROGRAM_DEADLINE_S);
  world_open(seed);
  for (size_t choices = fill_urn(urn); result->operations < PROGRAM_LENGTH; result->operations++) {
    const struct operation *operation = urn[below(choices)];
    result->last = operation->name;
    tell("%" PRIu64 " %s", result->operations, operation->name);
    operation->run();
  }
  result->last = "the end";
  start_afresh();
  result->digest = world.digest;
  result->blocks = world.serials - world.refusals;
  result->refusals = world.refusals;
  struct gpushim_counters counters;
  for (int device = 0; device < MOST_DEVICES; device++)
    if (gpushim_read_counters(device, &counters)) result->rescues += counters.rescues;
  exit(EXIT_SUCCESS);
}

static bool passes(uint64_t seed) {
  *result = (struct result){.last = "the start"};
  pid_t child = fork();
  if (!child) run_seed(seed);
  int status = wait_for(child);
  if (status)
    fprintf(stderr,
            "seed %" PRIu64 " ended with status %d in operation %" PRIu64 ", %s\n"
            "replay it with: %s --seed %" PRIu64 " --verbose\n",
            seed, status, result->operations, result->last, own_path(), seed);
  return !status;
}

static bool replays(uint64_t seed) {
  uint64_t first = result->digest;
  if (!passes(seed)) return false;
  if (result->digest != first) fprintf(stderr, "seed %" PRIu64 " does not replay\n", seed);
  return result->digest == first;
}

struct plan {
  uint64_t seed, seconds, operations;
};

static bool run_plan(struct plan plan) {
  struct result sum = {0};
  uint64_t started = now_ms();
  uint64_t seed = plan.seed;
  do {
    if (!passes(seed) || (!world.verbose && seed % REPLAY_EVERY == 0 && !replays(seed)))
      return false;
    sum.operations += result->operations;
    sum.blocks += result->blocks;
    sum.rescues += result->rescues;
    sum.refusals += result->refusals;
    sum.digest ^= result->digest;
    seed++;
  } while ((plan.seconds || plan.operations) &&
           (!plan.seconds || (now_ms() - started) / 1000 < plan.seconds) &&
           (!plan.operations || sum.operations < plan.operations));
  printf("seeds %" PRIu64 " to %" PRIu64 ": %" PRIu64 " operations, %" PRIu64 " blocks, %" PRIu64
         " rescues, %" PRIu64 " refusals, digest %016" PRIx64 "\n",
         plan.seed, seed - 1, sum.operations, sum.blocks, sum.rescues, sum.refusals, sum.digest);
  return true;
}

static _Noreturn void refuse(const char *what, const char *text) {
  fprintf(stderr, "random: %s: %s\n", what, text);
  fputs("usage: random [--seed N] [--seconds N] [--operations N] [--verbose]\n", stderr);
  exit(EXIT_USAGE);
}

static uint64_t number(const char *text) {
  errno = 0;
  uint64_t value = strtoull(text, NULL, 10);
  if (!*text || text[strspn(text, "0123456789")] || errno) refuse("not a whole number", text);
  return value;
}

static struct plan read_plan(int argc, char **argv) {
  static const struct option known[] = {{"seed", required_argument, NULL, 's'},
                                        {"seconds", required_argument, NULL, 't'},
                                        {"operations", required_argument, NULL, 'n'},
                                        {"verbose", no_argument, NULL, 'v'},
                                        {0}};
  struct plan plan = {.seed = 1};
  opterr = 0;
  for (int letter = 0; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
    if (letter == 's') plan.seed = number(optarg);
    if (letter == 't') plan.seconds = number(optarg);
    if (letter == 'n') plan.operations = number(optarg);
    if (letter == 'v') world.verbose = true;
    if (letter == '?') refuse("unknown option, or no value", argv[optind - 1]);
  }
  if (optind < argc) refuse("not an option", argv[optind]);
  return plan;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk) {
  (void)file;
  (void)type;
  (void)walk;
  return remove(path);
}

/* Neither the user's settings nor the user's other processes have a part in a run. */
int main(int argc, char **argv) {
  struct plan plan = read_plan(argc, argv);
  char folder[PATH_MAX];
  const char *temporary = getenv("TMPDIR");
  snprintf(folder, sizeof folder, "%s/gpushim-random-XXXXXX",
           temporary && *temporary ? temporary : "/tmp");
  EXPECT(mkdtemp(folder) && clearenv() == 0 && setenv("GPUSHIM_DIR", folder, 1) == 0);
  result = mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(result != MAP_FAILED);
  bool passed = run_plan(plan);
  nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
