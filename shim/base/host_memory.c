#include "shim/base/host_memory.h"

#include "pool/pool.h"
#include "shim/base/scope.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* v1 writes the absence of a limit as a number above this. */
#define NO_LIMIT (UINT64_C(1) << 62)

/* The two versions of cgroups differ only in their names. */
struct hierarchy {
  const char *file_system;
  const char *controller; /* empty where the hierarchy has them all */
  struct {
    const char *file, *key;
  } limits[2];
  const char *usage;
  const char *cache[2]; /* in memory.stat; shared memory is on neither list */
};

/* Past memory.high the kernel throttles the process, and pinned pages never bring it back under.
 * hierarchical_memory_limit covers the groups above the mount, which a container cannot see. */
static const struct hierarchy hierarchies[] = {
    {"cgroup2",
     "",
     {{"memory.max", ""}, {"memory.high", ""}},
     "memory.current",
     {"active_file", "inactive_file"}},
    {"cgroup",
     "memory",
     {{"memory.limit_in_bytes", ""}, {"memory.stat", "hierarchical_memory_limit"}},
     "memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
};

struct lines {
  FILE *file;
  size_t left;
  char text[HOST_LINE_MAX + 1];
};

/* On the heap, since the caller may be a thread of the program with a small stack. */
struct buffers {
  struct lines mounts;
  struct lines lines; /* of any other file */
  char group[HOST_LINE_MAX + 1];
  char folder[PATH_MAX];
  struct host_memory found;
};

static bool open_lines(struct lines *lines, const char *folder, const char *name) {
  char *path = lines->text;
  if (snprintf(path, sizeof lines->text, "%s/%s", folder, name) >= (int)sizeof lines->text)
    return false;
  lines->file = fopen(path, "re");
  lines->left = HOST_FILE_MAX;
  return lines->file;
}

/* Null at the end. Passes over lines that are too long, such as a container's overlay mount. */
static char *next_line(struct lines *lines) {
  size_t length = 0;
  for (int c; lines->left && (c = getc_unlocked(lines->file)) != EOF;) {
    lines->left--;
    if (c != '\n') {
      if (length < HOST_LINE_MAX) lines->text[length] = (char)c;
      length++;
    } else if (length > HOST_LINE_MAX) {
      length = 0;
    } else {
      lines->text[length] = '\0';
      return lines->text;
    }
  }
  return NULL;
}

/* The number after `key` at the start of a line; an empty key takes a file of one number. */
static bool read_number(struct lines *lines, const char *folder, const char *name, const char *key,
                        uint64_t *number) {
  if (!open_lines(lines, folder, name)) return false;
  size_t key_length = strlen(key);
  bool found = false;
  for (const char *text; !found && (text = next_line(lines));) {
    if (strncmp(text, key, key_length) != 0 || (key_length && text[key_length] != ' ')) continue;
    text += key_length + strspn(text + key_length, " ");
    found = *text >= '0' && *text <= '9';
    *number = found ? strtoull(text, NULL, 10) : 0;
  }
  fclose(lines->file);
  return found;
}

static bool lists(const char *list, const char *word) {
  size_t length = strlen(word);
  for (;; list++) {
    size_t item = strcspn(list, ",");
    if (item == length && strncmp(list, word, length) == 0) return true;
    list += item;
    if (!*list) return false;
  }
}

/* Lines are "number:controllers:path". `group` has room for a line. */
static bool find_group(struct lines *lines, const char *root, const struct hierarchy *hierarchy,
                       char *group) {
  if (!open_lines(lines, root, "proc/self/cgroup")) return false;
  bool found = false;
  for (char *text; !found && (text = next_line(lines));) {
    strsep(&text, ":");
    const char *controllers = strsep(&text, ":");
    found = text && lists(controllers, hierarchy->controller);
    if (found) memcpy(group, text, strlen(text) + 1);
  }
  fclose(lines->file);
  return found;
}

static bool is_octal(char c) { return c >= '0' && c <= '7'; }

/* mountinfo writes a blank as \040. */
static char *unescape(char *text) {
  char *out = text;
  for (const char *in = text; *in; out++) {
    bool is_escape = in[0] == '\\' && is_octal(in[1]) && is_octal(in[2]) && is_octal(in[3]);
    *out = (char)(is_escape ? (in[1] & 3) << 6 | (in[2] & 7) << 3 | (in[3] & 7) : *in);
    in += is_escape ? 4 : 1;
  }
  *out = '\0';
  return text;
}

/* Lines are "id parent device top point ... - type source options", where `top` is the group that
 * the mount starts from. Returns the part of `group` below it, or null for any other mount. */
static const char *below_mount(char *line, const struct hierarchy *hierarchy, const char *group,
                               const char **point) {
  char *tail = strstr(line, " - ");
  if (!tail) return NULL;
  *tail = '\0';
  tail += strlen(" - ");
  const char *type = strsep(&tail, " ");
  strsep(&tail, " ");
  if (!tail || strcmp(type, hierarchy->file_system) != 0) return NULL;
  if (*hierarchy->controller && !lists(tail, hierarchy->controller)) return NULL;

  char *fields[5];
  for (size_t i = 0; i < 5; i++)
    if (!(fields[i] = strsep(&line, " "))) return NULL;
  const char *top = unescape(fields[3]);
  *point = unescape(fields[4]);
  size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
  bool is_below = strncmp(group, top, length) == 0 && (!group[length] || group[length] == '/');
  return is_below ? group + length : NULL;
}

static uint64_t room_in_group(struct lines *lines, const char *folder,
                              const struct hierarchy *hierarchy) {
  uint64_t limit = UINT64_MAX;
  for (size_t i = 0; i < 2; i++) {
    uint64_t number = 0;
    if (read_number(lines, folder, hierarchy->limits[i].file, hierarchy->limits[i].key, &number))
      limit = lesser(limit, number);
  }
  if (limit >= NO_LIMIT) return UINT64_MAX;
  uint64_t used = 0;
  read_number(lines, folder, hierarchy->usage, "", &used);
  for (size_t i = 0; i < 2; i++) {
    uint64_t cache = 0;
    read_number(lines, folder, "memory.stat", hierarchy->cache[i], &cache);
    used = minus(used, cache);
  }
  return minus(limit, used);
}

/* Adds the cgroup in `buffers->folder` to `buffers->found`, if it has a limit. */
static void add_group(struct buffers *buffers, const struct hierarchy *hierarchy) {
  uint64_t room = room_in_group(&buffers->lines, buffers->folder, hierarchy);
  struct stat status;
  if (room == UINT64_MAX || stat(buffers->folder, &status) != 0) return;
  struct host_memory *found = &buffers->found;
  if (found->cgroup_count == CGROUPS_MAX)
    room = lesser(room, found->cgroups[--found->cgroup_count].room);
  found->cgroups[found->cgroup_count++] = (struct cgroup){status.st_ino, room};
}

static void add_up_to_mount(struct buffers *buffers, const char *root, const char *point,
                            const char *below, const struct hierarchy *hierarchy) {
  char *folder = buffers->folder;
  if (strcmp(below, "/") == 0) below = "";
  if (snprintf(folder, PATH_MAX, "%s%s%s", root, point, below) >= PATH_MAX) return;
  char *groups = folder + strlen(root) + strlen(point);
  for (;;) {
    add_group(buffers, hierarchy);
    char *slash = strrchr(groups, '/');
    if (!slash) return;
    *slash = '\0';
  }
}

static void add_hierarchy(struct buffers *buffers, const char *root,
                          const struct hierarchy *hierarchy) {
  char *group = buffers->group;
  struct lines *mounts = &buffers->mounts;
  if (!find_group(&buffers->lines, root, hierarchy, group) ||
      !open_lines(mounts, root, "proc/self/mountinfo"))
    return;
  for (char *line; (line = next_line(mounts));) {
    const char *point = NULL;
    const char *below = below_mount(line, hierarchy, group, &point);
    if (below) add_up_to_mount(buffers, root, point, below, hierarchy);
  }
  fclose(mounts->file);
}

struct host_memory host_memory_read_under(const char *root) {
  KEEP_ERRNO;
  NO_CANCEL;
  struct buffers *buffers = malloc(sizeof *buffers);
  if (!buffers) return (struct host_memory){0};
  uint64_t kib = 0;
  /* Kernels before 3.14 have no MemAvailable. */
  if (!read_number(&buffers->lines, root, "proc/meminfo", "MemAvailable:", &kib))
    read_number(&buffers->lines, root, "proc/meminfo", "MemFree:", &kib);
  buffers->found = (struct host_memory){.available = lesser(kib, UINT64_MAX / 1024) * 1024};
  for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++)
    add_hierarchy(buffers, root, &hierarchies[i]);
  struct host_memory found = buffers->found;
  free(buffers);
  return found;
}

struct host_memory host_memory_read(void) {
  return host_memory_read_under("");
}

/* A list is such as "0-3,8". */
static uint64_t parse_nodes(char *list) {
  uint64_t nodes = 0;
  for (char *item; (item = strsep(&list, ","));) {
    char *end = NULL;
    uint64_t first = strtoull(item, &end, 10);
    if (end == item) continue;
    uint64_t last = *end == '-' ? strtoull(end + 1, NULL, 10) : first;
    for (uint64_t node = first; node <= lesser(last, 63); node++) nodes |= UINT64_C(1) << node;
  }
  return nodes;
}

uint64_t host_nodes_under(const char *root) {
  static const char key[] = "Mems_allowed_list:";
  KEEP_ERRNO;
  NO_CANCEL;
  uint64_t nodes = 0;
  struct lines *lines = malloc(sizeof *lines);
  if (lines && open_lines(lines, root, "proc/self/status")) {
    for (char *text; !nodes && (text = next_line(lines));)
      if (strncmp(text, key, strlen(key)) == 0) nodes = parse_nodes(text + strlen(key));
    fclose(lines->file);
  }
  free(lines);
  return nodes;
}
