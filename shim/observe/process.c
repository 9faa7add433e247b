#include "shim/observe/process.h"

#include "shim/base/clock.h"
#include "shim/base/hash.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { ANCESTORS_MAX = 32 };

static int open_proc(pid_t pid, const char *name) {
  char path[64];
  if (pid == getpid())
    (void)snprintf(path, sizeof path, "/proc/self/%s", name);
  else
    (void)snprintf(path, sizeof path, "/proc/%ld/%s", (long)pid, name);
  return open(path, O_RDONLY | O_CLOEXEC);
}

/* Reads up to size - 1 bytes, adds a terminator and returns the length. */
static size_t read_proc(pid_t pid, const char *name, char *text, size_t size) {
  size_t length = 0;
  int descriptor = open_proc(pid, name);
  if (descriptor >= 0) {
    for (ssize_t count; (count = read(descriptor, text + length, size - 1 - length)) > 0;)
      length += (size_t)count;
    close(descriptor);
  }
  text[length] = '\0';
  return length;
}

size_t process_command(pid_t pid, char *text, size_t size) {
  return read_proc(pid, "cmdline", text, size);
}

bool process_parse_stat(const char *text, struct process_stat *stat) {
  /* The second field is the program's name, which may hold blanks and brackets. */
  const char *rest = strrchr(text, ')');
  char parent[10], start[13]; /* fields 4 and 22 */
  if (!rest || sscanf(rest,
                      ") %*s %9[0-9] %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
                      "%*s %*s %12[0-9]",
                      parent, start) != 2)
    return false;
  *stat = (struct process_stat){(pid_t)strtol(parent, NULL, 10), strtoull(start, NULL, 10)};
  return true;
}

static bool read_stat(pid_t pid, struct process_stat *stat) {
  char text[PROCESS_STAT_MAX + 1];
  read_proc(pid, "stat", text, sizeof text);
  return process_parse_stat(text, stat);
}

/* The file holds the environment that the process began with, not what a shell exported later. */
static bool started_with(pid_t pid, const char *entry) {
  int descriptor = open_proc(pid, "environ");
  if (descriptor < 0) return false;
  const char *expected = entry; /* null after a mismatch, until the next entry */
  bool found = false;
  char bytes[4096];
  for (ssize_t count; !found && (count = read(descriptor, bytes, sizeof bytes)) > 0;) {
    for (ssize_t i = 0; i < count && !found; i++) {
      bool matches = expected && *expected == bytes[i];
      found = matches && !bytes[i];
      expected = !bytes[i] ? entry : matches ? expected + 1 : NULL;
    }
  }
  close(descriptor);
  return found;
}

static uint64_t start_time(uint64_t ticks) {
  uint64_t since_boot = clock_read(CLOCK_BOOTTIME);
  uint64_t now = unix_now();
  long per_second = sysconf(_SC_CLK_TCK);
  if (!ticks || per_second <= 0) return now;
  uint64_t start = (ticks + 1) * (CLOCK_SECOND / (uint64_t)per_second);
  return start < since_boot ? now - (since_boot - start) : now;
}

struct run process_run(const char *variable) {
  char text[2048];
  const char *value = getenv(variable);
  (void)snprintf(text, sizeof text, "%s=%s", variable, value ? value : "");

  pid_t first = getpid();
  struct process_stat stat = {0};
  bool known = read_stat(first, &stat);
  for (int depth = 0; known && depth < ANCESTORS_MAX; depth++) {
    struct process_stat above;
    if (!stat.parent || !started_with(stat.parent, text) || !read_stat(stat.parent, &above)) break;
    first = stat.parent;
    stat = above;
  }

  struct utsname host = {0};
  (void)uname(&host);
  (void)snprintf(text, sizeof text, "%s %ld %" PRIu64, host.nodename, (long)first,
                 stat.start_ticks);
  struct run run = {.start_unix_ns = start_time(stat.start_ticks)};
  (void)snprintf(run.id, sizeof run.id, "%016" PRIx64, hash_of(text, strlen(text)));
  return run;
}

/* Inner launchers first: torchrun may itself run under srun. */
static const char *const rank_names[] = {"RANK",     "OMPI_COMM_WORLD_RANK", "PMIX_RANK",
                                         "PMI_RANK", "SLURM_PROCID",         NULL};
/* A batch script has SLURM_NTASKS too, but only srun sets the step's. */
static const char *const size_names[] = {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                         "SLURM_STEP_NUM_TASKS", NULL};

static bool read_count(const char *name, uint64_t *count) {
  const char *value = getenv(name);
  size_t digits = value ? strspn(value, "0123456789") : 0;
  if (!digits || digits > 9 || (value[digits] && value[digits] != ' ')) return false;
  *count = strtoull(value, NULL, 10);
  return true;
}

bool process_rank(uint64_t *rank) {
  for (const char *const *name = rank_names; *name; name++)
    if (read_count(*name, rank)) return true;
  return false;
}

static bool was_given_at_least(const char *const *names, uint64_t least) {
  for (uint64_t count = 0; *names; names++) {
    char entry[64];
    if (!read_count(*names, &count) || count < least) continue;
    (void)snprintf(entry, sizeof entry, "%s=%s", *names, getenv(*names));
    if (started_with(getpid(), entry)) return true;
  }
  return false;
}

bool process_is_one_of_several(void) {
  return was_given_at_least(rank_names, was_given_at_least(size_names, 2) ? 0 : 1);
}

void process_describe(struct json *json) {
  json_number(json, "pid", (uint64_t)getpid());
  struct utsname host = {0};
  (void)uname(&host);
  json_string(json, "host", host.nodename);
  uint64_t rank = 0;
  if (process_rank(&rank))
    json_number(json, "rank", rank);
  else
    json_null(json, "rank");

  char command[PROCESS_COMMAND_MAX + 1];
  size_t length = read_proc(getpid(), "cmdline", command, sizeof command);
  json_array(json, "command");
  for (size_t at = 0; at < length; at += strlen(command + at) + 1)
    json_string(json, NULL, command + at);
  json_array_end(json);
}
