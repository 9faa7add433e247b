#include "shim/cuda/paging/blind.h"

#include "pool/paging.h"
#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/options/options.h"

#include <dirent.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

static const char *_Atomic first_cause, *_Atomic unseen_cause;
static _Atomic uint64_t kept_devices; /* a bit for each whose pages are all mapped */

static _Atomic uint64_t loads = 1;
/* The value of `loads` at this thread's last look. It is per thread, since another thread may look
 * before the library has arrived, but the one that loads it looks only afterwards. */
static _Thread_local uint64_t loads_seen __attribute__((tls_model("initial-exec")));
static _Atomic uint64_t cufile_start, cufile_end;

bool blind_has_stopped_moving(void) { return unseen_cause; }

bool blind_may_unmap(void) {
  return options.mode == MODE_FIT && options.paging == PAGING_AUTO && !first_cause;
}

static void log_cause(void) {
  static atomic_bool said_mapped, said_unseen;
  const char *unseen = unseen_cause;
  if (unseen && !atomic_exchange(&said_unseen, true))
    log_line(LOG_LEVEL_INFO, "no page moves from now on, because %s", unseen);
  if (!unseen && options.mode == MODE_FIT && !atomic_exchange(&said_mapped, true))
    log_line(LOG_LEVEL_INFO, "every page stays mapped from now on, because %s", first_cause);
}

static CUresult map_everything(void) {
  int failure = STATUS_OK;
  for (struct device *device = devices(); device; device = device->next) {
    uint64_t bit = UINT64_C(1) << device->card.ordinal;
    if (kept_devices & bit) continue;
    log_cause();
    int status = pool_keep_mapped(device->pool);
    if (status == STATUS_OK)
      kept_devices |= bit;
    else
      failure = status > 0 ? status : STATUS_FULL;
  }
  return (CUresult)failure;
}

static void note_cause(const char *_Atomic *place, const char *cause) {
  const char *none = NULL;
  if (!*place) (void)atomic_compare_exchange_strong(place, &none, cause);
}

CUresult blind_keep_mapped(const char *cause) {
  note_cause(&first_cause, cause);
  return map_everything();
}

static void note_unseen(const char *cause) {
  note_cause(&unseen_cause, cause);
  note_cause(&first_cause, cause);
  if (devices()) log_cause();
}

void blind_stop_moving(const char *cause) {
  KEEP_ERRNO;
  note_unseen(cause);
  (void)map_everything();
}

static const char *cause_in_name(const char *path) {
  static const struct {
    const char *prefix, *cause;
  } libraries[] = {{"libnvoptix.", "OptiX queues work unseen"},
                   {"libnvcuvid.", "the video decoder queues work unseen"},
                   {"libnvidia-encode.", "the video encoder queues work unseen"},
                   {"libnvidia-opticalflow.", "the optical flow library queues work unseen"}};
  const char *name = basename(path);
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
    if (!strncmp(name, libraries[i].prefix, strlen(libraries[i].prefix))) return libraries[i].cause;
  return NULL;
}

static int look_at(struct dl_phdr_info *object, size_t size, void *cause) {
  (void)size;
  bool is_cufile =
      strstr(object->dlpi_name, "/libcufile.") || strstr(object->dlpi_name, "/libcufile-");
  for (size_t i = 0; is_cufile && i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
    cufile_start = object->dlpi_addr + segment->p_vaddr;
    cufile_end = cufile_start + segment->p_memsz;
  }
  return (*(const char **)cause = cause_in_name(object->dlpi_name)) != NULL;
}

/* PyTorch loads cuFile whether or not it is used. Without its device, it makes ordinary copies. */
static bool has_opened_cufile(void) {
  static const char device[] = "/dev/nvidia-fs";
  KEEP_ERRNO;
  NO_CANCEL;
  DIR *descriptors = access("/dev/nvidia-fs0", F_OK) == 0 ? opendir("/proc/self/fd") : NULL;
  bool found = false;
  char target[sizeof device - 1];
  for (const struct dirent *entry; descriptors && !found && (entry = readdir(descriptors));)
    found = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target) == sizeof target &&
            !memcmp(target, device, sizeof target);
  if (descriptors) closedir(descriptors);
  return found;
}

bool work_can_pass_unseen(void) {
  if (unseen_cause) return true;
  const char *cause = NULL;
  (void)dl_iterate_phdr(look_at, (void *)&cause);
  if (!cause && cufile_end && has_opened_cufile())
    cause = "cuFile reads and writes the card unseen";
  if (cause) note_unseen(cause);
  return cause;
}

bool work_needs_mapped_pages(void) {
  if (options.mode == MODE_FIT) (void)work_can_pass_unseen();
  if (first_cause) log_cause();
  return first_cause || options.paging == PAGING_MAPPED;
}

CUresult blind_check(void) {
  uint64_t now = atomic_load_explicit(&loads, memory_order_relaxed);
  if (loads_seen != now) {
    loads_seen = now;
    if (options.mode == MODE_FIT) (void)work_can_pass_unseen();
  }
  return first_cause ? map_everything() : CUDA_SUCCESS;
}

/* Programs also load these libraries only to see whether they exist. So the name alone counts only
 * once there is a pool: before that, work_needs_mapped_pages will see what was really loaded. */
void blind_note_library(const char *name) {
  loads++;
  const char *cause = name && devices() ? cause_in_name(name) : NULL;
  if (cause) (void)blind_keep_mapped(cause);
}

void blind_note_asker(const void *caller) {
  if ((uintptr_t)caller >= cufile_start && (uintptr_t)caller < cufile_end) loads_seen = 0;
}
