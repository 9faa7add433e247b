#include "shim/observe/nvml.h"

#include "shim/dlsym.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The first version of the process calls: its record is the same in every driver. */
struct record {
  unsigned pid;
  unsigned long long bytes; /* all ones if unknown */
};

typedef int list_call(void *device, unsigned *count, struct record *records);

struct nvml {
  int (*init)(void);
  int (*shutdown)(void);
  int (*driver_version)(char *version, unsigned size);
  int (*device_by_uuid)(const char *uuid, void **device);
  list_call *compute_processes;
  list_call *graphics_processes;
};

static bool find(void *library, const char *name, void *function) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* The library stays loaded: it may have left threads or exit handlers behind. */
static bool start(struct nvml *nvml) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library && find(library, "nvmlInit_v2", &nvml->init) &&
      find(library, "nvmlShutdown", &nvml->shutdown) &&
      find(library, "nvmlSystemGetDriverVersion", &nvml->driver_version) &&
      find(library, "nvmlDeviceGetHandleByUUID", &nvml->device_by_uuid) &&
      find(library, "nvmlDeviceGetComputeRunningProcesses", &nvml->compute_processes) &&
      find(library, "nvmlDeviceGetGraphicsRunningProcesses", &nvml->graphics_processes))
    return nvml->init() == 0;
  dlerror_clear();
  return false;
}

/* A process that computes and draws is in both lists, with the same bytes. */
static void insert(struct nvml_processes *processes, struct record record) {
  struct nvml_process process = {record.pid, record.bytes == ~0ULL ? 0 : record.bytes};
  for (size_t i = 0; i < processes->count; i++)
    if (processes->list[i].pid == process.pid && processes->list[i].bytes == process.bytes) return;
  if (processes->count == NVML_PROCESSES_MAX) return;
  size_t at = processes->count++;
  for (; at && processes->list[at - 1].bytes < process.bytes; at--)
    processes->list[at] = processes->list[at - 1];
  processes->list[at] = process;
}

static bool collect(list_call *call, void *device, struct nvml_processes *processes) {
  struct record records[NVML_PROCESSES_MAX];
  unsigned count = NVML_PROCESSES_MAX;
  if (call(device, &count, records) != 0 || count > NVML_PROCESSES_MAX) return false;
  for (unsigned i = 0; i < count; i++) insert(processes, records[i]);
  return true;
}

struct uuid_text uuid_text(const uint8_t uuid[16]) {
  struct uuid_text out = {"GPU"};
  for (unsigned i = 0; i < 16; i++) {
    size_t used = strlen(out.text);
    bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    (void)snprintf(out.text + used, sizeof out.text - used, "%s%02x", starts_group ? "-" : "",
                   uuid[i]);
  }
  return out;
}

bool nvml_processes(const uint8_t uuid[16], struct nvml_processes *processes) {
  int saved_errno = errno;
  processes->count = 0;
  bool known = false;
  struct nvml nvml;
  if (start(&nvml)) {
    void *device = NULL;
    known = nvml.device_by_uuid(uuid_text(uuid).text, &device) == 0 &&
            collect(nvml.compute_processes, device, processes);
    if (known) collect(nvml.graphics_processes, device, processes);
    nvml.shutdown();
  }
  errno = saved_errno;
  return known;
}

bool nvml_driver_version(char *version, size_t size) {
  int saved_errno = errno;
  char text[96] = "";
  bool known = false;
  struct nvml nvml;
  if (start(&nvml)) {
    known = nvml.driver_version(text, sizeof text - 1) == 0;
    nvml.shutdown();
  }
  (void)snprintf(version, size, "%s", known ? text : "");
  errno = saved_errno;
  return known;
}
