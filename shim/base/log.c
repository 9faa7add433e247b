#include "shim/base/log.h"

#include "shim/base/paths.h"
#include "shim/base/scope.h"
#include "shim/base/write.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct line {
  char text[LOG_LINE_MAX];
  size_t length;
};

static enum log_level threshold = LOG_LEVEL_WARN;
static int timeout_ms = WRITE_TIMEOUT_MS;

static struct {
  atomic_bool in_use;
  char pattern[PATH_PATTERN_MAX + 1];
  struct anchor anchor;
} file;

static void add(struct line *line, const char *text) {
  size_t length = strlen(text);
  memcpy(line->text + line->length, text, length);
  line->length += length;
}

static void add_escaped(struct line *line, unsigned char c) {
  char text[8] = {(char)c};
  if (c == '\n' || c == '\r' || c == '\t')
    (void)snprintf(text, sizeof text, "\\%c", c == '\n' ? 'n' : c == '\r' ? 'r' : 't');
  else if (c < ' ' || c == 0x7f)
    (void)snprintf(text, sizeof text, "\\x%02x", c);
  add(line, text);
}

static void compose(struct line *line, const char *message) {
  line->length = 0;
  add(line, "gpushim: ");
  while (*message && line->length <= sizeof line->text - strlen("\\x00...\n"))
    add_escaped(line, (unsigned char)*message++);
  add(line, *message ? "...\n" : "\n");
}

/* Once the reader has stalled, no line waits for it until one has got through. */
static void write_to_stderr(const struct line *line) {
  static atomic_bool is_stalled;
  int wait_ms = is_stalled ? 0 : timeout_ms;
  is_stalled = write_quietly(STDERR_FILENO, line->text, line->length, wait_ms) == EAGAIN;
}

/* Returns null or the cause. Opening the file for each line gives a forked child its own %p, and
 * leaves no descriptor that the program could close and then reuse for its data.
 * Out of line, so that a line for stderr needs no stack for a path. */
__attribute__((noinline)) static const char *append_to_file(const struct line *line) {
  char path[PATH_MAX];
  const char *cause = path_locate(&file.anchor, file.pattern, path);
  if (cause) return cause;

  int descriptor = open_to_append(path, O_CREAT);
  if (descriptor < 0) return strerror(errno);
  int error = write_quietly(descriptor, line->text, line->length, timeout_ms);
  close(descriptor);
  return error ? write_cause(error) : NULL;
}

static void give_up_file(const char *cause) {
  if (!atomic_exchange(&file.in_use, false)) return;
  char message[LOG_LINE_MAX];
  (void)snprintf(message, sizeof message,
                 "cannot write to GPUSHIM_LOG_FILE=\"%.512s\": %s; logging to stderr", file.pattern,
                 cause);
  struct line line;
  compose(&line, message);
  write_to_stderr(&line);
}

void log_configure(enum log_level level, const char *pattern) {
  KEEP_ERRNO;
  threshold = level;
  (void)snprintf(file.pattern, sizeof file.pattern, "%s", pattern);
  if (*pattern) anchor_here(&file.anchor);
  atomic_store(&file.in_use, *pattern != '\0');
}

void log_wait_forever(void) { timeout_ms = WRITE_FOREVER; }

bool log_enabled(enum log_level level) { return level != LOG_LEVEL_OFF && level <= threshold; }

void log_line(enum log_level level, const char *format, ...) {
  if (!log_enabled(level)) return;
  KEEP_ERRNO;

  char message[LOG_LINE_MAX];
  va_list arguments;
  va_start(arguments, format);
  if (vsnprintf(message, sizeof message, format, arguments) < 0) message[0] = '\0';
  va_end(arguments);
  struct line line;
  compose(&line, message);

  NO_CANCEL; /* open and write are cancellation points, and the caller may hold a lock */
  if (atomic_load(&file.in_use)) {
    const char *cause = append_to_file(&line);
    if (!cause) return;
    give_up_file(cause);
  }
  write_to_stderr(&line);
}
