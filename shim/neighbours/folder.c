#include "shim/neighbours/folder.h"

#include "shim/base/clock.h"
#include "shim/base/paths.h"
#include "shim/base/write.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An empty file that nobody holds may be about to be locked, unless it is older than this. */
enum { BIRTH_SECONDS = 10 };
enum { READ_ATTEMPTS = 4, READ_INTERVAL_NS = 200000 };

static bool use_runtime_folder(struct folder *folder, const char *base) {
  struct stat status;
  if (!base || *base != '/' || stat(base, &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid() || access(base, W_OK) != 0)
    return false;
  return snprintf(folder->path, sizeof folder->path, "%s/gpushim", base) < (int)sizeof folder->path;
}

static void use_default(struct folder *folder) {
  /* A job without the variable, from cron or a scheduler, must meet the user's other processes. */
  char usual[32];
  (void)snprintf(usual, sizeof usual, "/run/user/%u", geteuid());
  if (!use_runtime_folder(folder, getenv("XDG_RUNTIME_DIR")) && !use_runtime_folder(folder, usual))
    (void)snprintf(folder->path, sizeof folder->path, "/tmp/gpushim-%u", geteuid());
}

static const char *use_pattern(struct folder *folder, const char *pattern) {
  struct anchor anchor;
  anchor_here(&anchor);
  const char *cause = path_locate(&anchor, pattern, folder->path);
  if (cause) return cause;
  size_t length = strlen(folder->path);
  /* With a slash at its end, a link would be followed in spite of O_NOFOLLOW. */
  while (length > 1 && folder->path[length - 1] == '/') folder->path[--length] = '\0';
  return NULL;
}

void folder_locate(struct folder *folder, const char *pattern) {
  folder->refusal = NULL;
  if (!*pattern)
    use_default(folder);
  else if ((folder->refusal = use_pattern(folder, pattern)))
    (void)snprintf(folder->path, sizeof folder->path, "%s", pattern);
}

/* Returns a descriptor, or -1 and the cause. Only for a missing folder is errno then ENOENT. */
static int open_folder(const struct folder *folder, const char **cause) {
  struct stat status;
  errno = 0;
  if ((*cause = folder->refusal)) return -1;
  int descriptor = open(folder->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0) {
    int error = errno;
    bool is_link = lstat(folder->path, &status) == 0 && S_ISLNK(status.st_mode);
    *cause = is_link ? "it is a symbolic link" : strerror(error);
    errno = error;
    return -1;
  }
  if (fstat(descriptor, &status) != 0 || status.st_uid != geteuid())
    *cause = "it belongs to another user";
  else if (!(status.st_mode & S_IWUSR))
    *cause = "it is read-only";
  else
    return descriptor;
  close(descriptor);
  return -1;
}

const char *folder_prepare(const struct folder *folder) {
  if (folder->refusal) return folder->refusal;
  if (mkdir(folder->path, 0700) != 0 && errno != EEXIST) return strerror(errno);
  const char *cause = NULL;
  int descriptor = open_folder(folder, &cause);
  if (descriptor < 0) return cause;
  if (faccessat(descriptor, ".", W_OK, 0) != 0) cause = strerror(errno);
  close(descriptor);
  return cause;
}

static bool is_still_ours(const struct record_file *file, struct stat *status) {
  return file->is_open && fstat(file->descriptor, status) == 0 && same_file(status, &file->created);
}

bool folder_still_has(const struct record_file *file) {
  struct stat status;
  return is_still_ours(file, &status) && status.st_nlink;
}

void folder_close(struct record_file *file) {
  struct stat status;
  if (is_still_ours(file, &status)) close(file->descriptor);
  *file = (struct record_file){0};
}

static const char *create(const struct folder *folder, const struct record_key *key,
                          struct record_file *file) {
  const char *cause = NULL;
  int parent = open_folder(folder, &cause);
  if (parent < 0) return cause;
  struct record_name name = record_name(key);
  unlinkat(parent, name.text, 0);
  int descriptor = above_standard_streams(
      openat(parent, name.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  struct stat status;
  if (descriptor >= 0 && fcntl(descriptor, F_SETLK, &lock) == 0 &&
      fstat(descriptor, &status) == 0) {
    *file = (struct record_file){true, descriptor, status};
  } else {
    cause = strerror(errno);
    unlinkat(parent, name.text, 0);
    if (descriptor >= 0) close(descriptor);
  }
  close(parent);
  return cause;
}

const char *folder_write(const struct folder *folder, const struct record_key *key,
                         struct record_file *file, struct record *record) {
  /* Writing past this limit raises a signal that ends the program. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof *record)
    return strerror(EFBIG);

  struct stat status;
  if (!is_still_ours(file, &status) || !status.st_nlink || status.st_size != sizeof *record) {
    folder_close(file);
    const char *cause = create(folder, key, file);
    if (cause) return cause;
  }
  record_seal(record);
  ssize_t written = pwrite(file->descriptor, record, sizeof *record, 0);
  if (written == sizeof *record) return NULL;
  const char *cause = strerror(written < 0 ? errno : ENOSPC);
  folder_remove(folder, key);
  folder_close(file);
  return cause;
}

void folder_remove(const struct folder *folder, const struct record_key *key) {
  const char *cause = NULL;
  int parent = open_folder(folder, &cause);
  if (parent < 0) return;
  unlinkat(parent, record_name(key).text, 0);
  close(parent);
}

static void *map_bell(int descriptor) {
  void *word = mmap(NULL, sizeof(uint32_t), PROT_READ, MAP_SHARED, descriptor, 0);
  return word == MAP_FAILED ? NULL : word;
}

void bell_attach(struct bell *bell, const struct record_file *file) {
  struct stat status;
  if ((bell->word && same_file(&bell->file, &file->created)) || !is_still_ours(file, &status))
    return;
  if (bell->word) munmap(bell->word, sizeof(uint32_t));
  *bell = (struct bell){map_bell(file->descriptor), status};
  if (bell->word) (void)madvise(bell->word, sizeof(uint32_t), MADV_DONTFORK);
}

bool bell_wait(const struct bell *bell, uint64_t ns) {
  KEEP_ERRNO;
  uint64_t end = clock_now() + ns;
  uint32_t value = 0;
  memcpy(&value, RECORD_MAGIC, sizeof value);
  struct timespec time = clock_timespec(ns);
  if (bell->word && syscall(SYS_futex, bell->word, FUTEX_WAIT, value, &time, NULL, 0) == 0)
    return true;
  uint64_t now = clock_now();
  if (now < end) clock_sleep(end - now);
  return false;
}

static void ring(int descriptor) {
  void *word = map_bell(descriptor);
  if (!word) return;
  (void)syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
  munmap(word, sizeof(uint32_t));
}

/* A live writer may be in the middle of its write, so a bad reading is tried again. */
static enum record_state read_record(int descriptor, bool is_live, struct record *record) {
  for (int attempt = 1;; attempt++) {
    char bytes[sizeof *record + 1];
    ssize_t size = pread(descriptor, bytes, sizeof bytes, 0);
    enum record_state state = record_parse(bytes, size < 0 ? 0 : (size_t)size, record);
    if (state != RECORD_DAMAGED || !is_live || attempt == READ_ATTEMPTS) return state;
    clock_sleep(READ_INTERVAL_NS);
  }
}

/* Returns whether the file should be removed. A writer locks before it writes, and `status` was
 * taken before the lock is tested: so a file with contents and no lock has no writer. */
static bool examine(int descriptor, const struct stat *status, const struct record_key *key,
                    struct scan *scan) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(descriptor, F_GETLK, &lock) != 0) return false;
  bool is_live = lock.l_type != F_UNLCK;
  if (!status->st_size) return !is_live && time(NULL) - status->st_mtime > BIRTH_SECONDS;

  struct record record;
  enum record_state state = read_record(descriptor, is_live, &record);
  if (state == RECORD_DAMAGED) {
    scan->damaged++;
    return !is_live && scan->remove_damaged;
  }
  if (!is_live && !scan->keep_dead) return true;
  if (scan->rings) ring(descriptor);
  if (state == RECORD_GOOD && scan->visit) {
    if (is_live && lock.l_pid > 0) record.pid = lock.l_pid;
    scan->visit(scan->context, key, &record);
  }
  return false;
}

/* A second hard link may be a second name for one of our own records. */
static bool is_plain_file(const struct stat *status) {
  return S_ISREG(status->st_mode) && status->st_uid == geteuid() && status->st_nlink <= 1;
}

static void scan_entry(int parent, const char *name, struct scan *scan) {
  struct record_key key;
  if (!record_parse_name(name, &key) || key.process == scan->self) return;
  if (scan->kinds && !(scan->kinds & RECORD_BIT(key.kind))) return;
  if (scan->process && key.process != scan->process) return;
  if (scan->uuid && memcmp(scan->uuid, key.uuid, sizeof key.uuid) != 0) return;

  struct stat status;
  if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return;
  if (!is_plain_file(&status)) {
    scan->damaged++;
    return;
  }
  int descriptor = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) {
    if (errno != ENOENT) scan->damaged++;
    return;
  }
  if (fstat(descriptor, &status) == 0 && is_plain_file(&status) &&
      examine(descriptor, &status, &key, scan))
    unlinkat(parent, name, 0);
  close(descriptor);
}

const char *folder_scan(const struct folder *folder, struct scan *scan) {
  const char *cause = NULL;
  int parent = open_folder(folder, &cause);
  if (parent < 0) return errno == ENOENT ? NULL : cause;
  DIR *entries = fdopendir(parent);
  if (!entries) {
    cause = strerror(errno);
    close(parent);
    return cause;
  }
  size_t count = 0;
  for (const struct dirent *entry; !cause && (entry = readdir(entries));) {
    scan_entry(parent, entry->d_name, scan);
    if (++count == FOLDER_ENTRIES_MAX) cause = "it holds too many files";
  }
  closedir(entries);
  return cause;
}
