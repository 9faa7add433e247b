/* Runs random programs on the model, one for each seed from the first on. */
#include "tests/unit/pool/program.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[] = "usage: simulate [--seed S] [--seconds N | --operations N] [--check]\n"
                            "  --check  run the invariant checker after every call\n";

static char replay[128];

static void print_replay(int number) {
  (void)!write(STDERR_FILENO, replay, strlen(replay));
  (void)raise(number);
}

static uint64_t parse_number(const char *option, const char *text) {
  char *end = NULL;
  errno = 0;
  uint64_t value = strtoull(text, &end, 10);
  if (*text >= '0' && *text <= '9' && !*end && !errno) return value;
  fprintf(stderr, "simulate: --%s takes a whole number, not '%s'\n", option, text);
  exit(2);
}

static double seconds_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  enum { SEED, SECONDS, OPERATIONS, CHECK };
  static const struct option options[] = {{"seed", required_argument, NULL, SEED},
                                          {"seconds", required_argument, NULL, SECONDS},
                                          {"operations", required_argument, NULL, OPERATIONS},
                                          {"check", no_argument, NULL, CHECK},
                                          {0}};
  uint64_t values[] = {[SEED] = 1, [SECONDS] = 0, [OPERATIONS] = 0, [CHECK] = 0};
  int option = 0;
  while ((option = getopt_long(argc, argv, "", options, NULL)) >= SEED && option <= CHECK)
    values[option] = option == CHECK ? 1 : parse_number(options[option].name, optarg);
  if (option != -1 || optind < argc || (values[SECONDS] && values[OPERATIONS])) {
    fputs(usage, stderr);
    return 2;
  }
  if (!values[SECONDS] && !values[OPERATIONS]) values[SECONDS] = 20;

  struct sigaction action = {.sa_handler = print_replay, .sa_flags = (int)SA_RESETHAND};
  const int signals[] = {SIGABRT, SIGSEGV, SIGFPE, SIGTERM};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    sigaction(signals[i], &action, NULL);

  struct tally tally = {0};
  double start = seconds_now();
  uint64_t seed = values[SEED];
  do {
    snprintf(replay, sizeof replay,
             "to replay: simulate --seed %" PRIu64 " --operations 1 --check\n", seed);
    program_run(seed, values[CHECK] || seed % 256 == 0, &tally);
    seed++;
  } while (tally.operations < values[OPERATIONS] ||
           seconds_now() - start < (double)values[SECONDS]);

  printf("seeds %" PRIu64 " to %" PRIu64 ": %" PRIu64 " operations in %.1f s, no rule broken\n"
         "%" PRIu64 " requests: %" PRIu64 " rescued, %" PRIu64 " compacted, %" PRIu64
         " spilled, %" PRIu64 " shown to be impossible, %" PRIu64 " left to the driver; %" PRIu64
         " failures injected\n",
         values[SEED], seed - 1, tally.operations, seconds_now() - start, tally.requests,
         tally.rescues, tally.compactions, tally.spills, tally.judged_failures, tally.declined,
         tally.injected);
  return 0;
}
