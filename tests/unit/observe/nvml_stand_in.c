/* Built as libnvidia-ml.so.1. It knows the card whose UUID is ab, then zeros, and the MIG
 * instance cd, then zeros. TEST_NVML is "broken" to make it fail to start, "stuck" to make it
 * hang there, "forbidden" to make it abort, or "crowded" for a list that is long and grows at each
 * call. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, UNINITIALIZED, NOT_FOUND = 6, INSUFFICIENT_SIZE, DRIVER_NOT_LOADED = 9 };

struct record {
  unsigned pid;
  unsigned long long bytes;
};

static int users;

static int list(const struct record *from, unsigned length, unsigned *count, struct record *to) {
  if (!users) return UNINITIALIZED;
  unsigned room = *count;
  *count = length;
  if (room < length) return INSUFFICIENT_SIZE;
  memcpy(to, from, length * sizeof *from);
  return SUCCESS;
}

static bool mode_is(const char *wanted) {
  const char *mode = getenv("TEST_NVML");
  return mode && strcmp(mode, wanted) == 0;
}

int nvmlInit_v2(void) {
  if (mode_is("broken")) return DRIVER_NOT_LOADED;
  if (mode_is("forbidden")) abort();
  while (mode_is("stuck")) pause();
  users++;
  return SUCCESS;
}

int nvmlShutdown(void) {
  if (users-- == 0) abort();
  return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  snprintf(version, size, "580.1.2");
  return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  *device = &users;
  if (strcmp(uuid, "MIG-cd000000-0000-0000-0000-000000000000") == 0) return SUCCESS;
  return strcmp(uuid, "GPU-ab000000-0000-0000-0000-000000000000") == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long total_free_used[3]) {
  (void)device;
  total_free_used[0] = 80ULL << 30;
  total_free_used[1] = 10ULL << 30;
  total_free_used[2] = 70ULL << 30;
  return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, struct record *records) {
  (void)device;
  if (mode_is("crowded")) {
    static struct record crowd[1000];
    static unsigned length = 299;
    length++;
    for (unsigned i = 0; i < length; i++) crowd[i] = (struct record){i + 1, i + 1};
    return list(crowd, length, count, records);
  }
  const struct record all[] = {
      {(unsigned)getpid(), 6ULL << 30}, {5000001, 9ULL << 30}, {5000002, 1ULL << 29}};
  return list(all, 3, count, records);
}

int nvmlDeviceGetGraphicsRunningProcesses(void *device, unsigned *count, struct record *records) {
  (void)device;
  const struct record all[] = {{5000003, ~0ULL}, {5000002, 1ULL << 29}};
  return list(all, 2, count, records);
}
