/* Who uses a card, according to NVIDIA's management library, which is loaded at run time if it is
 * there. Each call starts and stops NVML, which can take a second or hang, and takes the loader's
 * lock.
 *
 * In a container the process ids may be the host's, and the list may be partial or empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NVML_PROCESSES_MAX = 128 };

struct nvml_process {
  uint32_t pid;
  uint64_t bytes; /* 0 if NVML does not say */
};

struct nvml_processes {
  size_t count;
  struct nvml_process list[NVML_PROCESSES_MAX]; /* the largest, in falling order */
};

struct uuid_text {
  char text[48];
};

/* "GPU-01234567-89ab-...", as nvidia-smi -L prints it. */
struct uuid_text uuid_text(const uint8_t uuid[16]);

/* Lists the processes on the card. False, with an empty list, if NVML is missing, fails or does not
 * know the card. Also false if the caller is a task (tasks.h) that was abandoned while dlopen
 * waited for the loader's lock. */
bool nvml_processes(const uint8_t uuid[16], struct nvml_processes *processes);

/* The card's free and used bytes. Returns false in the same cases as nvml_processes. */
bool nvml_memory(const uint8_t uuid[16], uint64_t *free_bytes, uint64_t *used_bytes);

/* Such as "580.178.04". False if NVML is missing or fails. */
bool nvml_driver_version(char *version, size_t size);
