#include "cli/installation.h"

#include "cli/text.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Where meson-python puts a wheel's libraries, inside site-packages. */
#define WHEEL_LIBRARY ".gpushim.mesonpy.libs/" LIBRARY_NAME

/* Patterns, from the command's folder. A wheel's build defines no INSTALLED_LIBRARIES. */
static const struct layout {
  const char *library;
  const char *python_path; /* null: the library's site-packages */
} layouts[] = {
#ifdef INSTALLED_LIBRARIES
    {INSTALLED_LIBRARIES "/" LIBRARY_NAME, INSTALLED_PYTHON},
    {"../" LIBRARY_NAME, SOURCE_PYTHON},
    {"../shim/" LIBRARY_NAME, SOURCE_PYTHON},
#else
    {"../lib*/py*/*-packages/" WHEEL_LIBRARY, NULL},
    {"../" WHEEL_LIBRARY, NULL}, /* pip install --target */
#endif
};

static void cut_last_name(char *path) {
  char *slash = strrchr(path, '/');
  if (slash) *slash = '\0';
}

static void resolve(const char *folder, const char *name, char *path) {
  char *joined = format("%s/%s", *name == '/' ? "" : folder, name);
  if (!realpath(joined, path)) *path = '\0';
  free(joined);
}

/* Several Pythons can share one prefix. The latest installation is the one that wrote the command.
 */
static bool find_newest(const char *folder, const char *pattern, char *path) {
  char escaped[2 * PATH_MAX];
  char *out = escaped;
  for (; *folder; *out++ = *folder++)
    if (strchr("*?[\\", *folder)) *out++ = '\\';
  *out = '\0';

  char *whole = format("%s/%s", escaped, pattern);
  glob_t matches = {0};
  const char *newest = NULL;
  time_t newest_time = 0;
  if (glob(whole, 0, NULL, &matches) == 0)
    for (size_t i = 0; i < matches.gl_pathc; i++) {
      struct stat status;
      if (stat(matches.gl_pathv[i], &status) != 0 || status.st_ctime < newest_time) continue;
      newest = matches.gl_pathv[i];
      newest_time = status.st_ctime;
    }
  bool found = newest && realpath(newest, path);
  globfree(&matches);
  free(whole);
  return found;
}

/* A wheel's dependencies are those of the Python that its site-packages is named after. */
static void use_wheel_python(const char *folder, struct installation *installation) {
  char path[PATH_MAX];
  memcpy(path, installation->library, sizeof path);
  cut_last_name(path);
  cut_last_name(path);
  memcpy(installation->python_path, path, sizeof path);
  if (!strstr(path, "-packages")) return;
  cut_last_name(path);
  const char *slash = strrchr(path, '/');
  if (!slash || strncmp(slash, "/python3", strlen("/python3")) != 0) return;
  (void)snprintf(installation->python, sizeof installation->python, "%s", slash + 1);

  const char *const names[] = {slash + 1, "python3"};
  for (size_t i = 0; i < 2; i++) {
    char *beside = format("%s/%s", folder, names[i]);
    bool found = access(beside, X_OK) == 0;
    if (found) (void)snprintf(installation->python, sizeof installation->python, "%s", beside);
    free(beside);
    if (found) break;
  }
  /* That Python knows its site-packages; on PYTHONPATH they would shadow the standard library. */
  *installation->python_path = '\0';
}

bool installation_find(struct installation *installation) {
  *installation = (struct installation){.python = "python3"};
  if (!realpath("/proc/self/exe", installation->command)) {
    say("cannot tell where this command is: /proc/self/exe: %s", strerror(errno));
    return false;
  }
  char folder[PATH_MAX];
  memcpy(folder, installation->command, sizeof folder);
  cut_last_name(folder);

  for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
    const struct layout *layout = &layouts[i];
    if (!find_newest(folder, layout->library, installation->library)) continue;
    if (layout->python_path)
      resolve(folder, layout->python_path, installation->python_path);
    else
      use_wheel_python(folder, installation);
    return true;
  }
  say("cannot find the library at %s/%s; install gpushim again, or link to this command instead of "
      "copying it",
      folder, layouts[0].library);
  return false;
}
