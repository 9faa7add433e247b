#include "shim/base/nvml.h"

#include "shim/base/scope.h"
#include "shim/base/symbols.h"
#include "shim/base/tasks.h"
#include "shim/base/text.h"

#include <stdlib.h>
#include <string.h>

enum { INSUFFICIENT_SIZE = 7, LIST_ATTEMPTS = 3 };

/* The first version of the process calls: its record is the same in every driver. */
struct record {
  unsigned pid;
  unsigned long long bytes; /* all ones if unknown */
};

struct memory {
  unsigned long long total, free, used;
};

typedef int list_call(void *device, unsigned *count, struct record *records);

struct nvml {
  int (*init)(void);
  int (*shutdown)(void);
  int (*driver_version)(char *version, unsigned size);
  int (*device_by_uuid)(const char *uuid, void **device);
  int (*memory)(void *device, struct memory *memory);
  list_call *compute_processes;
  list_call *graphics_processes;
};

/* The library stays loaded: it may have left threads or exit handlers behind. */
static bool start(struct nvml *nvml) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library && dlsym_into(&nvml->init, library, "nvmlInit_v2") &&
      dlsym_into(&nvml->shutdown, library, "nvmlShutdown") &&
      dlsym_into(&nvml->driver_version, library, "nvmlSystemGetDriverVersion") &&
      dlsym_into(&nvml->device_by_uuid, library, "nvmlDeviceGetHandleByUUID") &&
      dlsym_into(&nvml->memory, library, "nvmlDeviceGetMemoryInfo") &&
      dlsym_into(&nvml->compute_processes, library, "nvmlDeviceGetComputeRunningProcesses") &&
      dlsym_into(&nvml->graphics_processes, library, "nvmlDeviceGetGraphicsRunningProcesses"))
    return !task_abandoned() && nvml->init() == 0;
  dlerror_clear();
  return false;
}

/* A process that computes and draws is in both lists, with the same bytes. */
static void insert(struct nvml_processes *processes, struct record record) {
  struct nvml_process process = {record.pid, record.bytes == ~0ULL ? 0 : record.bytes};
  for (size_t i = 0; i < processes->count; i++)
    if (processes->list[i].pid == process.pid && processes->list[i].bytes == process.bytes) return;
  if (processes->count == NVML_PROCESSES_MAX) {
    if (processes->list[NVML_PROCESSES_MAX - 1].bytes >= process.bytes) return;
    processes->count--;
  }
  size_t at = processes->count++;
  for (; at && processes->list[at - 1].bytes < process.bytes; at--)
    processes->list[at] = processes->list[at - 1];
  processes->list[at] = process;
}

static bool collect(list_call *call, void *device, struct nvml_processes *processes) {
  unsigned room = NVML_PROCESSES_MAX;
  int status = INSUFFICIENT_SIZE;
  for (int i = 0; i < LIST_ATTEMPTS && status == INSUFFICIENT_SIZE; i++) {
    struct record *records = calloc(room, sizeof *records);
    if (!records) return false;
    unsigned count = room;
    status = call(device, &count, records);
    for (unsigned at = 0; status == 0 && at < count && at < room; at++)
      insert(processes, records[at]);
    free(records);
    room = count + NVML_PROCESSES_MAX; /* more may start meanwhile */
  }
  return status == 0;
}

struct uuid_text uuid_text(const uint8_t uuid[16]) {
  struct uuid_text out = {"GPU"};
  for (unsigned i = 0; i < 16; i++) {
    bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    APPEND(out.text, "%s%02x", starts_group ? "-" : "", uuid[i]);
  }
  return out;
}

/* The UUID does not say whether it is that of a card or of a MIG instance. */
static bool find_device(const struct nvml *nvml, const uint8_t uuid[16], void **device) {
  struct uuid_text name = uuid_text(uuid);
  if (nvml->device_by_uuid(name.text, device) == 0) return true;
  memcpy(name.text, "MIG", 3); /* NOLINT(bugprone-not-null-terminated-result): only the prefix */
  return nvml->device_by_uuid(name.text, device) == 0;
}

bool nvml_processes(const uint8_t uuid[16], struct nvml_processes *processes) {
  KEEP_ERRNO;
  processes->count = 0;
  struct nvml nvml;
  if (!start(&nvml)) return false;
  void *device = NULL;
  bool known =
      find_device(&nvml, uuid, &device) && collect(nvml.compute_processes, device, processes);
  if (known) collect(nvml.graphics_processes, device, processes);
  nvml.shutdown();
  return known;
}

bool nvml_memory(const uint8_t uuid[16], uint64_t *free_bytes, uint64_t *used_bytes) {
  KEEP_ERRNO;
  struct nvml nvml;
  if (!start(&nvml)) return false;
  void *device = NULL;
  struct memory memory = {0};
  bool known = find_device(&nvml, uuid, &device) && nvml.memory(device, &memory) == 0;
  nvml.shutdown();
  *free_bytes = memory.free;
  *used_bytes = memory.used;
  return known;
}

bool nvml_driver_version(char *version, size_t size) {
  KEEP_ERRNO;
  memset(version, 0, size);
  struct nvml nvml;
  if (!start(&nvml)) return false;
  bool known = nvml.driver_version(version, (unsigned)size - 1) == 0;
  nvml.shutdown();
  return known;
}
