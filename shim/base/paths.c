#include "shim/base/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define NAME_MAX_LENGTH 128

struct piece {
  enum { PIECE_CHARACTER, PIECE_PROCESS, PIECE_HOST, PIECE_VARIABLE } kind;
  char text[NAME_MAX_LENGTH + 1]; /* the character, or the variable's name */
};

static const char *take_variable(const char **pattern, struct piece *piece) {
  const char *end = strchr(*pattern, '}');
  if (**pattern != '{' || !end || end == *pattern + 1)
    return "%q needs a variable's name in braces, as in %q{RANK}";
  size_t length = (size_t)(end - *pattern) - 1;
  if (length > NAME_MAX_LENGTH) return "the name in %q{} is longer than 128 bytes";
  piece->kind = PIECE_VARIABLE;
  memcpy(piece->text, *pattern + 1, length);
  piece->text[length] = '\0';
  *pattern = end + 1;
  return NULL;
}

static const char *take_piece(const char **pattern, struct piece *piece) {
  *piece = (struct piece){.kind = PIECE_CHARACTER, .text = {*(*pattern)++}};
  if (piece->text[0] != '%') return NULL;
  switch (*(*pattern)++) {
  case '%':
    return NULL;
  case 'p':
    piece->kind = PIECE_PROCESS;
    return NULL;
  case 'h':
    piece->kind = PIECE_HOST;
    return NULL;
  case 'q':
    return take_variable(pattern, piece);
  default:
    return "% must be followed by p, h, q{VAR} or %";
  }
}

static const char *append(char *path, size_t size, const char *text) {
  size_t used = strlen(path);
  size_t length = strnlen(text, size - used);
  if (length == size - used) return "the expanded path is too long";
  memcpy(path + used, text, length + 1);
  return NULL;
}

static const char *append_piece(char *path, size_t size, const struct piece *piece) {
  if (piece->kind == PIECE_PROCESS) {
    char id[24];
    (void)snprintf(id, sizeof id, "%ld", (long)getpid());
    return append(path, size, id);
  }
  if (piece->kind == PIECE_HOST) {
    struct utsname host;
    return uname(&host) == 0 ? append(path, size, host.nodename) : "the host has no name";
  }
  if (piece->kind == PIECE_VARIABLE) {
    const char *value = getenv(piece->text);
    return value ? append(path, size, value) : "the variable in %q{} is not set";
  }
  return append(path, size, piece->text);
}

const char *path_check(const char *pattern) {
  _Static_assert(PATH_PATTERN_MAX == 1024, "the message states the limit");
  if (strnlen(pattern, PATH_PATTERN_MAX + 1) > PATH_PATTERN_MAX)
    return "it is longer than 1024 bytes";
  const char *cause = NULL;
  struct piece piece;
  while (!cause && *pattern) cause = take_piece(&pattern, &piece);
  return cause;
}

const char *path_expand(const char *pattern, char *path, size_t size) {
  path[0] = '\0';
  const char *cause = path_check(pattern);
  if (!cause && strncmp(pattern, "~/", 2) == 0) {
    const char *home = getenv("HOME");
    cause = home ? append(path, size, home) : "~ needs HOME, which is not set";
    pattern++;
  }
  while (!cause && *pattern) {
    struct piece piece;
    cause = take_piece(&pattern, &piece);
    if (!cause) cause = append_piece(path, size, &piece);
  }
  if (cause) path[0] = '\0';
  return cause;
}
