/* Runs the cases, several at a time, and reports in TAP.
 *
 *   PROGRAM [TEXT...]       the runs whose title holds any TEXT, or all of them
 *   PROGRAM --inside NAME   the body of one case, in this process and environment */
#include "tests/integration/locations.h"
#include "tests/support/harness/case.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Most runs spend their time waiting, so there are more of them at once than cores. */
enum { SLOTS = 6, DEADLINE_S = 20, SANITIZED_DEADLINE_S = 60, SHOWN_BYTES = 4096 };

static const struct way {
  unsigned bit;
  const char *name, *setting;
} ways[] = {
    {BARE, "bare", NULL},
    {POOL, "pool", NULL},
    {ASYNC, "async", "GPUSHIM_FREE=async"},
    {RESCUE, "rescue", "GPUSHIM_MODE=rescue"},
    {OFF, "off", "GPUSHIM_MODE=off"},
};

static struct run {
  pid_t process; /* 0 while the slot is free */
  const struct test_case *test;
  const struct way *way;
  const char *variant;
  int out, err;
  char title[256], folder[PATH_MAX];
} slots[SLOTS];

static struct test_case *cases, **cases_end = &cases;
static size_t finished, failed;

void case_register(struct test_case *test) {
  for (const struct test_case *other = cases; other; other = other->next)
    if (strcmp(other->name, test->name) == 0)
      fail(test->file, "two cases are named %s", test->name);
  *cases_end = test;
  cases_end = &test->next;
}

static void set(const char *setting) { EXPECT(!setting || putenv((char *)setting) == 0); }

static void clean_environment(void) {
  static const char *const kept[] = {"PATH",         "ASAN_OPTIONS", "UBSAN_OPTIONS",
                                     "LSAN_OPTIONS", "TSAN_OPTIONS", "FAULT_PLAN",
                                     "FAULT_COUNTS"};
  const char *values[COUNT(kept)];
  for (size_t i = 0; i < COUNT(kept); i++) values[i] = getenv(kept[i]);
  clearenv();
  for (size_t i = 0; i < COUNT(kept); i++)
    if (values[i]) setenv(kept[i], values[i], 1);
}

/* Libraries are preloaded by name, since the loader would split a path at its spaces. */
static void set_preload(bool bare) {
  char list[PATH_MAX] = "";
  char names[PATH_MAX];
  Dl_info runtime;
  if (dladdr(dlsym(RTLD_DEFAULT, "__asan_init"), &runtime) && strstr(runtime.dli_fname, ".so"))
    snprintf(list, sizeof list, "%s", runtime.dli_fname);
  const char *chosen = getenv("PRELOAD");
  snprintf(names, sizeof names, "%s", chosen ? chosen : "libgpushim.so");
  for (char *rest = names; rest;) {
    const char *name = strsep(&rest, " ");
    size_t used = strlen(list);
    if (!bare || strcmp(name, "libgpushim.so") != 0)
      EXPECT(snprintf(list + used, sizeof list - used, " %s", name) > 0);
  }
  setenv("LD_PRELOAD", list, 1);
}

static _Noreturn void enter(const struct run *run) {
  char way[16];
  snprintf(way, sizeof way, "%u", run->way->bit);
  EXPECT(dup2(run->out, STDOUT_FILENO) >= 0 && dup2(run->err, STDERR_FILENO) >= 0);
  EXPECT(setpgid(0, 0) == 0 && chdir(run->folder) == 0);
  EXPECT(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  clean_environment();
  setenv("CASE_WAY", way, 1);
  setenv("HOME", run->folder, 1);
  setenv("XDG_RUNTIME_DIR", run->folder, 1);
  set("LD_LIBRARY_PATH=" LIBRARY_FOLDERS);
  set("SIM_MEMORY=16G");
  set(run->way->setting);
  for (size_t i = 0; i < MOST_SETTINGS; i++) set(run->test->env[i]);
  set(run->variant);
  set_preload(run->way->bit == BARE);
  alarm(is_sanitized() ? SANITIZED_DEADLINE_S : DEADLINE_S);
  exec_helper(run->test->name);
}

static const char *fault_of(const struct run *run, int status) {
  if (WIFSIGNALED(status))
    return WTERMSIG(status) == SIGALRM ? "it ran past its deadline" : strsignal(WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) return "it failed";
  if (lines_with(run->out, "")) return "it wrote to stdout";
  bool hooked = run->way->bit & PRELOADED;
  size_t lines = lines_with(run->err, "");
  if (lines && !(hooked && (run->test->says || run->test->talks))) return "it wrote to stderr";
  if (lines != lines_with(run->err, "gpushim: ")) return "a line on stderr is not from gpushim";
  if (hooked && run->test->says && lines_with(run->err, run->test->says) != 1)
    return "the expected message is not there exactly once";
  return NULL;
}

static void show(int descriptor, const char *prefix) {
  char text[SHOWN_BYTES] = "";
  off_t size = lseek(descriptor, 0, SEEK_END);
  EXPECT(pread(descriptor, text, sizeof text - 1,
               size < SHOWN_BYTES ? 0 : size - SHOWN_BYTES + 1) >= 0);
  for (char *rest = text; rest && *rest;) printf("%s%s\n", prefix, strsep(&rest, "\n"));
}

static void report(const struct run *run, int status) {
  finished++;
  if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
    printf("ok %zu %s", finished, run->title);
    show(run->out, " # SKIP ");
    return;
  }
  const char *fault = fault_of(run, status);
  printf("%sok %zu %s\n", fault ? "not " : "", finished, run->title);
  if (!fault) return;
  failed++;
  printf("# %s\n", fault);
  show(run->out, "#   stdout: ");
  show(run->err, "#   ");
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk) {
  (void)file;
  (void)type;
  (void)walk;
  return remove(path);
}

static void finish_one(void) {
  siginfo_t ended = {0};
  int status = 0;
  /* The process stays unreaped until its group is gone, so that the id cannot be another's. */
  EXPECT(waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT) == 0);
  kill(-ended.si_pid, SIGKILL);
  EXPECT(waitpid(ended.si_pid, &status, 0) == ended.si_pid);
  for (struct run *run = slots; run < slots + SLOTS; run++) {
    if (run->process != ended.si_pid) continue;
    report(run, status);
    close(run->out);
    close(run->err);
    nftw(run->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    run->process = 0;
  }
}

static struct run *free_slot(void) {
  for (;; finish_one())
    for (struct run *run = slots; run < slots + SLOTS; run++)
      if (!run->process) return run;
}

static int new_output(void) {
  int descriptor = memfd_create("output", MFD_CLOEXEC);
  EXPECT(descriptor >= 0 && fcntl(descriptor, F_SETFL, O_APPEND) == 0);
  return descriptor;
}

static void name_run(struct run *run) {
  const char *file = basename(run->test->file);
  snprintf(run->title, sizeof run->title, "%.*s/%s [%s]%s%s", (int)strcspn(file, "."), file,
           run->test->name, run->way->name, run->variant ? " " : "",
           run->variant ? run->variant : "");
  for (char *c = run->title; *c; c++)
    if (*c < ' ' || *c == '#') *c = '?';
}

static bool is_chosen(const char *title, char *const *texts) {
  if (!*texts) return true;
  while (*texts && !strstr(title, *texts)) texts++;
  return *texts != NULL;
}

static void launch(const struct test_case *test, const struct way *way, const char *variant,
                   char *const *texts) {
  struct run *run = free_slot();
  *run = (struct run){.test = test, .way = way, .variant = variant};
  name_run(run);
  if (!is_chosen(run->title, texts)) return;
  const char *temporary = getenv("TMPDIR");
  snprintf(run->folder, sizeof run->folder, "%s/gpushim-case-XXXXXX",
           temporary && *temporary ? temporary : "/tmp");
  EXPECT(mkdtemp(run->folder));
  run->out = new_output();
  run->err = new_output();
  fflush(stdout);
  run->process = fork();
  EXPECT(run->process >= 0);
  if (!run->process) enter(run);
}

static int run_inside(const char *name) {
  const struct test_case *test = cases;
  while (test && strcmp(test->name, name) != 0) test = test->next;
  if (!test) fail(HERE, "no case is named %s", name);
  test->body();
  return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  if (argc == 3 && strcmp(argv[1], "--inside") == 0) return run_inside(argv[2]);
  puts("TAP version 13");
  for (const struct test_case *test = cases; test; test = test->next)
    for (size_t i = 0; i < MOST_SETTINGS && (i == 0 || test->each[i]); i++)
      for (const struct way *way = ways; way < ways + COUNT(ways); way++)
        if (test->ways & way->bit) launch(test, way, test->each[i], argv + 1);
  for (const struct run *run = slots; run < slots + SLOTS; run++)
    while (run->process) finish_one();
  if (!finished) fail(HERE, "no title holds any of the given texts");
  printf("1..%zu\n", finished);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
