#include "shim/base/log.h"
#include "tests/unit/base/capture.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(log, .init = capture_start, .fini = capture_stop, .timeout = 20);

Test(log, keeps_to_its_level) {
  log_line(LOG_LEVEL_INFO, "hidden");
  log_line(LOG_LEVEL_WARN, "shown %d", 1);
  log_configure(LOG_LEVEL_OFF, "");
  log_line(LOG_LEVEL_ERROR, "hidden");
  log_configure(LOG_LEVEL_DEBUG, "");
  log_line(LOG_LEVEL_DEBUG, "shown %d", 2);
  cr_expect_str_eq(contents("stderr"), "gpushim: shown 1\ngpushim: shown 2\n");
}

Test(log, escapes_control_characters) {
  log_line(LOG_LEVEL_WARN, "%s", "a\r\nb\x1b[2J\t\u00e9%n");
  cr_expect_str_eq(contents("stderr"), "gpushim: a\\r\\nb\\x1b[2J\\t\u00e9%n\n");
}

Test(log, cuts_a_long_line) {
  char text[3 * LOG_LINE_MAX] = "";
  memset(text, 1, sizeof text - 1);
  log_line(LOG_LEVEL_WARN, "%s", text);
  const char *line = contents("stderr");
  cr_assert(strlen(line) > LOG_LINE_MAX / 2 && strlen(line) <= LOG_LINE_MAX);
  cr_expect_str_eq(line + strlen(line) - 8, "\\x01...\n");
}

Test(log, survives_a_closed_pipe_and_keeps_errno) {
  int ends[2];
  cr_assert(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
  signal(SIGPIPE, SIG_DFL);
  errno = EDOM;
  log_line(LOG_LEVEL_WARN, "lost");
  cr_expect_eq(errno, EDOM);
  sigset_t mask;
  sigprocmask(SIG_BLOCK, NULL, &mask);
  cr_expect_not(sigismember(&mask, SIGPIPE));
}

Test(log, survives_a_file_size_limit) {
  struct rlimit limit;
  cr_assert_eq(getrlimit(RLIMIT_FSIZE, &limit), 0);
  log_configure(LOG_LEVEL_WARN, "log");
  log_line(LOG_LEVEL_WARN, "%500d", 1);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = 500, .rlim_max = limit.rlim_max});
  log_line(LOG_LEVEL_WARN, "next");
  setrlimit(RLIMIT_FSIZE, &limit);
  cr_expect_not_null(strstr(contents("stderr"), "logging to stderr\ngpushim: next\n"));
}

Test(log, appends_wherever_the_program_goes_and_holds_no_descriptor) {
  int lowest = dup(STDERR_FILENO);
  close(lowest);
  log_configure(LOG_LEVEL_WARN, "log");
  cr_expect_neq(access("log", F_OK), 0);
  log_line(LOG_LEVEL_WARN, "one");
  cr_expect_eq(open("data", O_WRONLY | O_CREAT, 0600), lowest);
  cr_assert(mkdir("below", 0700) == 0 && chdir("below") == 0);
  log_line(LOG_LEVEL_WARN, "two");
  cr_expect_str_eq(contents("../log"), "gpushim: one\ngpushim: two\n");
  cr_expect_str_empty(contents("../data"));
  cr_expect_str_empty(contents("../stderr"));
}

Test(log, a_forked_child_gets_its_own_file) {
  log_configure(LOG_LEVEL_WARN, "log.%p");
  log_line(LOG_LEVEL_WARN, "parent");
  pid_t child = fork();
  if (child == 0) {
    log_line(LOG_LEVEL_WARN, "child");
    _exit(0);
  }
  cr_assert_eq(waitpid(child, NULL, 0), child);
  char path[32];
  snprintf(path, sizeof path, "log.%d", child);
  cr_expect_str_eq(contents(path), "gpushim: child\n");
}

Test(log, a_bad_path_gets_one_warning) {
  log_configure(LOG_LEVEL_WARN, "missing/log");
  log_line(LOG_LEVEL_WARN, "one");
  log_line(LOG_LEVEL_WARN, "two");
  cr_expect_str_eq(contents("stderr"),
                   "gpushim: cannot write to GPUSHIM_LOG_FILE=\"missing/log\": No such file or "
                   "directory; logging to stderr\ngpushim: one\ngpushim: two\n");
}

Test(log, a_fifo_without_a_reader_does_not_block) {
  cr_assert_eq(mkfifo("fifo", 0600), 0);
  log_configure(LOG_LEVEL_WARN, "fifo");
  log_line(LOG_LEVEL_WARN, "one");
  cr_expect_not_null(strstr(contents("stderr"), "logging to stderr\ngpushim: one\n"));
}

/* Makes stderr a full pipe that blocks, and returns its other end. */
static int clog_stderr(void) {
  int ends[2];
  cr_assert(pipe2(ends, O_NONBLOCK) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
  while (write(STDERR_FILENO, "x", 1) == 1) continue;
  cr_assert_eq(fcntl(STDERR_FILENO, F_SETFL, 0), 0);
  return ends[0];
}

Test(log, a_stalled_stderr_costs_one_wait_and_may_recover) {
  int reader = clog_stderr();
  for (int i = 0; i < 1000; i++) log_line(LOG_LEVEL_WARN, "lost");
  char text[4096];
  while (read(reader, text, sizeof text) > 0) continue;
  log_line(LOG_LEVEL_WARN, "back");
  cr_expect_eq(read(reader, text, sizeof text), (ssize_t)strlen("gpushim: back\n"));
}
