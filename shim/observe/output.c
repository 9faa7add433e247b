#include "shim/observe/output.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/base/write.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { NAMES_MAX = 1000, HEAD_SIZE = 512 };

/* What claiming a name returns if a sibling has it. Otherwise: zero or an errno. */
enum { TAKEN = -1 };

static uint64_t modified(const struct stat *file) {
  return (uint64_t)file->st_mtim.tv_sec * CLOCK_SECOND + (uint64_t)file->st_mtim.tv_nsec;
}

static bool descriptor_is_ours(const struct output *output) {
  struct stat now;
  return output->is_open && fstat(output->descriptor, &now) == 0 && same_file(&now, &output->file);
}

/* The kernel's own time stamps lag by milliseconds, which could make a sibling's file look old. */
static void stamp(const struct output *output) {
  struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, clock_timespec(unix_now())};
  if (S_ISREG(output->file.st_mode)) (void)futimens(output->descriptor, times);
}

static void release(struct output *output) {
  if (descriptor_is_ours(output)) close(output->descriptor);
  output->is_open = false;
}

bool output_fail(struct output *output, const char *cause) {
  if (!output->failed)
    log_line(LOG_LEVEL_WARN, "cannot write to %s=\"%.512s\": %s; going on without it",
             output->variable, output->pattern, cause);
  output->failed = true;
  release(output);
  if (*output->temporary) unlink(output->temporary);
  *output->temporary = '\0';
  return false;
}

void output_configure(struct output *output, const char *variable, const char *pattern) {
  if (output->variable) return;
  output->variable = variable;
  output->pattern = pattern;
  output->run = process_run(variable);
  anchor_here(&output->anchor);
}

/* Returns null or the cause. Follows a link, so that its target is replaced and not the link. */
static const char *resolve(struct output *output, bool *is_stream) {
  char *wanted = output->wanted;
  const char *cause = path_locate(&output->anchor, output->pattern, wanted);
  if (cause) return cause;
  *is_stream = named_descriptor(wanted) >= 0;
  if (*is_stream) return NULL;
  struct stat file;
  if (stat(wanted, &file) != 0) return errno == ENOENT ? NULL : strerror(errno);
  /* Below /proc, a regular file is one that some process has open. */
  *is_stream = !S_ISREG(file.st_mode) || strncmp(wanted, "/proc/", strlen("/proc/")) == 0;
  char real[PATH_MAX];
  if (!*is_stream && realpath(wanted, real)) memcpy(wanted, real, strlen(real) + 1);
  return NULL;
}

bool output_create(struct output *output) {
  if (output->failed) return false;
  bool is_stream = false;
  const char *cause = resolve(output, &is_stream);
  if (cause) return output_fail(output, cause);

  char temporary[sizeof output->temporary] = "";
  if (is_stream) {
    output->descriptor = open_to_append(output->wanted, 0);
  } else {
    (void)snprintf(temporary, sizeof temporary, "%.*s.gpushim-%ld-%" PRIx64,
                   (int)(basename(output->wanted) - output->wanted), output->wanted, (long)getpid(),
                   clock_now());
    output->descriptor =
        above_standard_streams(open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  if (output->descriptor < 0) return output_fail(output, strerror(errno));
  memcpy(output->temporary, temporary, sizeof temporary);
  if (fstat(output->descriptor, &output->file) != 0) {
    close(output->descriptor);
    return output_fail(output, strerror(errno));
  }
  /* The lock says "still being written". Some network file systems have none. */
  if (!is_stream) (void)flock(output->descriptor, LOCK_EX | LOCK_NB);
  output->is_open = true;
  output->size = 0;
  return true;
}

bool output_write(struct output *output, const char *text, size_t length) {
  if (output->failed) return false;
  if (!descriptor_is_ours(output)) return output_fail(output, "the program closed the file");
  int error = write_quietly(output->descriptor, text, length, WRITE_TIMEOUT_MS);
  if (!error) {
    output->size += length;
    return true;
  }
  if (*output->path && ftruncate(output->descriptor, (off_t)output->size) != 0)
    log_line(LOG_LEVEL_DEBUG, "%s ends in a partial line", output->path);
  return output_fail(output, write_cause(error));
}

int output_sink(void *output, const char *text, size_t length) {
  return output_write(output, text, length) ? 0 : EIO;
}

void output_identify(const struct output *output, struct json *json, const char *format,
                     unsigned version) {
  json_string(json, "format", format);
  json_number(json, "version", version);
  json_string(json, "gpushim", GPUSHIM_VERSION);
  json_string(json, "run", output->run.id);
}

/* True if nobody is writing the file, and it is empty or from before this run. The lock that this
 * takes lasts until the descriptor is closed, so that one process alone replaces the file. */
static bool is_left_over(const struct output *output, int descriptor, const char *path) {
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat file;
  struct stat named;
  if (fstat(descriptor, &file) != 0 || lstat(path, &named) != 0 || !same_file(&file, &named) ||
      !S_ISREG(file.st_mode))
    return false;
  char head[HEAD_SIZE];
  ssize_t length = read(descriptor, head, sizeof head);
  return length == 0 || (length > 0 && modified(&file) < output->run.start_unix_ns &&
                         !memmem(head, (size_t)length, output->run.id, strlen(output->run.id)));
}

static int claim(const struct output *output, const char *path) {
  if (link(output->temporary, path) == 0) {
    unlink(output->temporary);
    return 0;
  }
  /* O_CREAT serves file systems without hard links. NFS locks only what is open for writing. */
  int descriptor = above_standard_streams(
      open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW, 0666));
  if (descriptor < 0) return errno == EACCES || errno == ELOOP || errno == EISDIR ? TAKEN : errno;
  int result = TAKEN;
  if (is_left_over(output, descriptor, path))
    result = rename(output->temporary, path) == 0 ? 0 : errno;
  close(descriptor);
  return result;
}

/* trace.json, trace.PID.json, trace.PID-2.json and so on; trace.rank3.json leads for a rank. */
static void choose_name(const struct output *output, unsigned attempt, char *path, size_t size) {
  char tag[48] = "";
  uint64_t rank = 0;
  if (attempt > 1)
    (void)snprintf(tag, sizeof tag, ".%ld-%u", (long)getpid(), attempt);
  else if (attempt == 1)
    (void)snprintf(tag, sizeof tag, ".%ld", (long)getpid());
  else if (!strstr(output->pattern, "%p") && !strstr(output->pattern, "RANK}") &&
           !strstr(output->pattern, "PROCID}") && process_rank(&rank) && rank)
    (void)snprintf(tag, sizeof tag, ".rank%" PRIu64, rank);

  const char *name = basename(output->wanted);
  const char *dot = strrchr(name, '.');
  if (!dot || dot == name) dot = name + strlen(name);
  (void)snprintf(path, size, "%.*s%s%s", (int)(dot - output->wanted), output->wanted, tag, dot);
}

static bool published_file_is_ours(const struct output *output) {
  struct stat now;
  return *output->path && lstat(output->path, &now) == 0 && same_file(&now, &output->published) &&
         modified(&now) == modified(&output->published);
}

bool output_publish(struct output *output) {
  if (output->failed) return false;
  if (!*output->temporary) return true;
  stamp(output);
  int result = TAKEN;
  if (published_file_is_ours(output))
    result = rename(output->temporary, output->path) == 0 ? 0 : errno;
  /* A forked child leaves the plain name to its parent, which may not have written yet. */
  unsigned first = output->is_forked && !strstr(output->pattern, "%p");
  for (unsigned attempt = first; result == TAKEN && attempt < NAMES_MAX; attempt++) {
    choose_name(output, attempt, output->path, sizeof output->path);
    result = claim(output, output->path);
  }
  if (result) return output_fail(output, strerror(result == TAKEN ? EEXIST : result));
  *output->temporary = '\0';
  return true;
}

void output_close(struct output *output) {
  if (*output->path && descriptor_is_ours(output)) {
    stamp(output);
    (void)fstat(output->descriptor, &output->published);
  }
  release(output);
}

void output_after_fork(struct output *output) {
  release(output);
  output->is_forked = true;
  output->failed = false;
  *output->temporary = '\0';
  *output->path = '\0';
}
