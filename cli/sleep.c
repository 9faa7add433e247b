/* gpushim sleep: asks processes to leave the card, and says what came of it. */
#include "cli/commands.h"
#include "cli/text.h"
#include "shim/base/clock.h"
#include "shim/base/sizes.h"
#include "shim/neighbours/asks.h"
#include "shim/options/options.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { LISTED_MAX = 4096 };

/* 0 for anything but a positive number. */
static int pid_in(const char *argument) {
  char *end = NULL;
  long pid = isdigit((unsigned char)*argument) ? strtol(argument, &end, 10) : 0;
  return pid && !*end && pid <= INT_MAX ? (int)pid : 0;
}

static bool names(char **pids, int pid) {
  while (*pids && pid_in(*pids) != pid) pids++;
  return *pids;
}

/* False if it has ended. */
static bool look_again(struct neighbour *process) {
  static struct neighbour list[LISTED_MAX];
  size_t count = neighbours_list(&process->card, list, LISTED_MAX, NULL);
  for (size_t i = 0; i < count; i++)
    if (list[i].process == process->process) {
      *process = list[i];
      return true;
    }
  return false;
}

static const char *const reasons[OBSTACLES] = {
    [OBSTACLE_NONE] = "is asleep",
    [OBSTACLE_BUSY] = "is busy",
    [OBSTACLE_NO_FIT] = "was not started with --fit, so only its caches can go",
    [OBSTACLE_HOST_FULL] = "cannot sleep fully, because the host or its --spill has no more room",
    [OBSTACLE_STUCK] =
        "cannot sleep fully, because the rest of its memory is shared or cannot move",
};

struct outcome {
  uint64_t freed;
  bool has_failed;
};

/* A busy process is a failure only if the user has named it. */
static void put_to_sleep(struct neighbour process, bool is_named, struct outcome *outcome) {
  enum ask_state state = ASK_UNHEARD;
  struct ask ask;
  if (process.listens && ask_send(&ask, &process, EVERYTHING, true))
    while ((state = ask_poll(&ask)) == ASK_OPEN) clock_sleep(ASK_INTERVAL);
  printf("%d (%s) ", process.pid, printable(process.command));
  if (!look_again(&process)) {
    puts("has ended");
    return;
  }
  enum obstacle obstacle = process.presence.obstacle;
  const char *reason = reasons[obstacle];
  if (state != ASK_ANSWERED)
    reason = process.presence.activity == ACTIVITY_UNKNOWN
                 ? "runs an earlier release of gpushim, which cannot sleep"
                 : "does not answer, and may be stopped";
  uint64_t freed = state == ASK_ANSWERED ? process.presence.given : 0;
  printf("%s: it freed %s, and keeps %s on %s\n", reason, size_text(freed).text,
         size_text(process.counters.held).text, printable(process.card.name));
  outcome->freed += freed;
  outcome->has_failed |= state != ASK_ANSWERED || obstacle == OBSTACLE_HOST_FULL ||
                         (obstacle == OBSTACLE_BUSY && is_named);
}

static bool is_listed(const struct neighbour *list, size_t count, int pid) {
  while (count && list[count - 1].pid != pid) count--;
  return count;
}

int command_sleep(char **arguments) {
  for (char **argument = arguments; *argument; argument++) {
    if (is_help(*argument)) {
      puts(
          "Usage: gpushim sleep [PID...]\n\n"
          "Moves these processes, or all of yours that are idle, off the card. The next CUDA call\n"
          "brings one back. A process that was not started with --fit only empties its caches.\n"
          "If they were given GPUSHIM_DIR, set it here too.");
      return EXIT_SUCCESS;
    }
    if (!pid_in(*argument)) return refuse_argument("sleep", *argument);
  }

  options_read(&options);
  static struct neighbour list[LISTED_MAX];
  struct neighbours_problem problem;
  size_t count = neighbours_list(NULL, list, LISTED_MAX, &problem);
  struct outcome outcome = {.has_failed = *problem.text};
  if (*problem.text) say("some processes may be left out: cannot use %s", problem.text);
  for (char **argument = arguments; *argument; argument++) {
    if (is_listed(list, count, pid_in(*argument))) continue;
    say("%s is none of your processes that use a card through gpushim; gpushim status lists those",
        *argument);
    outcome.has_failed = true;
  }
  if (!count && !*arguments && !*problem.text) {
    puts("None of your processes is using a card through gpushim.");
    return EXIT_SUCCESS;
  }
  for (size_t i = 0; i < count; i++)
    if (!*arguments || names(arguments, list[i].pid)) put_to_sleep(list[i], *arguments, &outcome);
  printf("Freed %s in all.\n", size_text(outcome.freed).text);
  return outcome.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
