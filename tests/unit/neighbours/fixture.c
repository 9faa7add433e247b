#include "tests/unit/neighbours/fixture.h"

#include "shim/options/options.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

const struct card card = {.uuid = {1, 2, 3}, .name = "Fake card", .total = 80 * GIB};
struct shared *shared;
char base[] = "/tmp/gpushim-test-XXXXXX";

const char *path_of(const char *name) {
  static char paths[2][512];
  static unsigned next;
  char *path = paths[next++ % 2];
  (void)snprintf(path, sizeof *paths, "%s/%.400s", base, name);
  return path;
}

void write_file(const char *path, const void *bytes, size_t size) {
  char folder[512];
  for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    mkdir(folder, 0700);
  }
  FILE *file = fopen(path, "w");
  cr_assert_not_null(file, "%s", path);
  cr_assert_eq(fwrite(bytes, 1, size, file), size);
  fclose(file);
}

void fixture_start(void) {
  cr_assert_not_null(mkdtemp(base));
  unsetenv(SUMMARY_VARIABLE);
  (void)snprintf(options.dir, sizeof options.dir, "%s", path_of("records"));
  log_configure(LOG_LEVEL_WARN, path_of("log"));
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  cr_assert_neq(shared, MAP_FAILED);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)type, (void)place;
  return remove(path);
}

void fixture_stop(void) { nftw(base, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

bool card_take(uint64_t bytes) {
  uint64_t used = shared->used;
  while (used + bytes <= card.total)
    if (atomic_compare_exchange_weak(&shared->used, &used, used + bytes)) return true;
  return false;
}

void card_give(uint64_t bytes) { shared->used -= bytes; }
uint64_t card_free(void) { return card.total - shared->used; }

enum outcome allocate(uint64_t bytes, uint64_t holds) {
  if (!neighbours_queue_ahead(&card) && card_take(bytes)) return SERVED;
  struct waiter waiter;
  neighbours_join(&waiter, &card, bytes, holds);
  enum outcome outcome = TIMED_OUT;
  for (uint64_t until = clock_now() + DEADLINE; outcome == TIMED_OUT && clock_now() < until;) {
    enum verdict verdict = neighbours_poll(&waiter, card_free());
    if (verdict == VERDICT_YIELD)
      outcome = YIELDED;
    else if (verdict == VERDICT_TRY && card_take(bytes))
      outcome = SERVED;
    else
      clock_sleep(2 * MS);
  }
  neighbours_leave(&waiter);
  return outcome;
}

pid_t spawn(int (*body)(int), int argument) {
  pid_t pid = fork();
  cr_assert_geq(pid, 0);
  if (pid) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  neighbours_after_fork();
  _exit(body(argument));
}

int exit_status(pid_t pid) {
  int status = 0;
  cr_assert_eq(waitpid(pid, &status, 0), pid);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void kill_and_reap(pid_t pid) {
  kill(pid, SIGKILL);
  exit_status(pid);
}

size_t count_waiters(void) {
  struct neighbour list[16];
  size_t waiters = 0;
  for (size_t i = neighbours_list(&card, list, 16, NULL); i--;) waiters += list[i].wanted != 0;
  return waiters;
}

size_t count_files(void) {
  DIR *entries = opendir(path_of("records"));
  if (!entries) return 0;
  size_t count = 0;
  for (const struct dirent *entry; (entry = readdir(entries));) count += *entry->d_name != '.';
  closedir(entries);
  return count;
}

const char *logged(void) {
  static char text[8192];
  FILE *file = fopen(path_of("log"), "r");
  if (!file) return "";
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}

size_t count_logged_lines(void) {
  size_t count = 0;
  for (const char *c = logged(); *c; c++) count += *c == '\n';
  return count;
}
