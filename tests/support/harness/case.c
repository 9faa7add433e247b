/* What a case can call from inside its own process. */
#include "tests/support/harness/case.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void fail(const char *where, const char *format, ...) {
  const char *folder_end = strrchr(where, '/');
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s: ", folder_end ? folder_end + 1 : where);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  _exit(EXIT_FAILURE);
}

void skip(const char *reason) {
  dprintf(STDOUT_FILENO, "%s", reason);
  _exit(EXIT_SKIPPED);
}

void check_range(const char *where, const char *text, uint64_t value, uint64_t least,
                 uint64_t most) {
  if (value >= least && value <= most) return;
  const char *relation = value < least ? "at least " : "at most ";
  fail(where, "%s is %" PRIu64 ", expected %s%" PRIu64, text, value, least == most ? "" : relation,
       value < least ? least : most);
}

uint64_t setting_number(const char *name) {
  const char *setting = getenv(name);
  return setting ? strtoull(setting, NULL, 10) : 0;
}

bool running(unsigned ways) { return setting_number("CASE_WAY") & ways; }

bool setting_is(const char *name, const char *value) {
  const char *setting = getenv(name);
  return setting && strcmp(setting, value) == 0;
}

bool is_sanitized(void) {
  extern void __asan_init(void) __attribute__((weak));
  extern void __tsan_init(void) __attribute__((weak));
  return __asan_init != NULL || __tsan_init != NULL;
}

size_t lines_with(int descriptor, const char *text) {
  struct stat file;
  EXPECT(fstat(descriptor, &file) == 0);
  char *contents = calloc((size_t)file.st_size + 1, 1);
  EXPECT(contents && pread(descriptor, contents, (size_t)file.st_size, 0) == file.st_size);
  size_t count = 0;
  char *rest = contents;
  while (rest && *rest) count += strstr(strsep(&rest, "\n"), text) != NULL;
  free(contents);
  return count;
}

size_t logged(const char *text) { return lines_with(STDERR_FILENO, text); }

uint64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void sleep_ms(unsigned ms) {
  struct timespec left = {ms / 1000, (long)(ms % 1000) * 1000000};
  while (nanosleep(&left, &left) != 0) EXPECT(errno == EINTR);
}

size_t thread_count(void) {
  DIR *tasks = opendir("/proc/self/task");
  EXPECT(tasks);
  size_t count = 0;
  for (const struct dirent *task = NULL; (task = readdir(tasks));) count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

void in_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, function, argument) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
}

bool is_in(const char *name, const void *address) {
  Dl_info library;
  return dladdr(address, &library) && strstr(basename(library.dli_fname), name);
}

const char *own_path(void) {
  static char path[PATH_MAX];
  EXPECT(path[0] || readlink("/proc/self/exe", path, sizeof path - 1) > 0);
  return path;
}

int wait_for(pid_t child) {
  int status = 0;
  EXPECT(child > 0 && waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_program(const char *const *arguments) {
  pid_t child = fork();
  if (child) return wait_for(child);
  execvp(arguments[0], (char *const *)arguments);
  _exit(127);
}

void exec_helper(const char *name) {
  execl(own_path(), own_path(), name, (char *)NULL);
  fail(HERE, "cannot start %s: %s", own_path(), strerror(errno));
}

int run_helper(const char *name) { return run_program((const char *[]){own_path(), name, NULL}); }

int run_bare_helper(const char *name) {
  pid_t child = fork();
  if (child) return wait_for(child);
  unsetenv("LD_PRELOAD");
  exec_helper(name);
}
