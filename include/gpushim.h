/* gpushim's interface for C and C++ programs. There is nothing to link, apart from -ldl before
 * glibc 2.34: each function looks for the preloaded library, and returns 0 if it is not there or
 * GPUSHIM_MODE is off. All of them may be called from any thread, and before CUDA starts. */
#ifndef GPUSHIM_H
#define GPUSHIM_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPUSHIM_ALL_DEVICES (-1)

/* Asked to free memory on `device`, which has no room for `bytes` (0 if the size is not known).
 *
 * It runs on a thread of gpushim's, with a context of that device current, while the call that ran
 * out waits. That call stops waiting 2 s after the callback's last free, and the callback goes on.
 * Callbacks run one at a time, oldest first. They must not throw. */
typedef void (*gpushim_reclaim_callback)(int device, uint64_t bytes, void *user);

/* For one device. Fields are only ever added at the end. */
struct gpushim_counters {
  uint64_t size;         /* how many bytes of this struct the library filled in */
  uint64_t live;         /* bytes in blocks that the program has not freed */
  uint64_t pending;      /* bytes freed, with work still queued that may use them */
  uint64_t idle;         /* bytes freed, and kept for reuse */
  uint64_t held;         /* bytes taken from the card */
  uint64_t spilled;      /* bytes in host memory */
  uint64_t peak_held;    /* the most that was held at once */
  uint64_t peak_spilled; /* the most that was spilled at once */
  uint64_t allocations;  /* blocks handed out */
  uint64_t frees;        /* blocks taken back */
  uint64_t rescues;      /* calls that succeeded after the card had no room for them */
  uint64_t failures;     /* calls that ran out of memory */
  uint64_t waited_ns;    /* time spent reclaiming memory and waiting for it */
  uint64_t moved;        /* bytes copied between the card and the host, both ways */
  uint64_t paused_ns;    /* time for which the device was paused to move pages */
  uint64_t peak_need;    /* the most bytes in use at once, on the card and the host together */
  uint64_t peak_host;    /* the most bytes of host memory that were taken at once */
  uint64_t stalled_ns;   /* measured time for which the card stood idle, waiting for pages */
  uint64_t in_place_ns;  /* derived time that kernels spent on pages in host memory */
  uint64_t run_ns;       /* time since the process first used the device */
};

/* Private. Stores the library's function `name` in the pointer at `function`. */
static inline int gpushim_find_(const char *name, void *function) {
  void *address = dlsym(NULL, name); /* RTLD_DEFAULT, whose name needs _GNU_SOURCE */
  if (!address) (void)dlerror();
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* 1 if gpushim is in this process with its hooks on. */
static inline int gpushim_active(void) {
  int (*call)(void);
  return gpushim_find_("gpushim_v1_active", &call) ? call() : 0;
}

/* Returns a handle; or 0 if `callback` is null or 64 are registered already. */
static inline uint64_t gpushim_add_reclaim_callback(gpushim_reclaim_callback callback, void *user) {
  uint64_t (*call)(gpushim_reclaim_callback, void *);
  return gpushim_find_("gpushim_v1_add_reclaim_callback", &call) ? call(callback, user) : 0;
}

/* Returns 1 if the handle was registered. Afterwards the callback is not running and never runs
 * again: this waits for it, so hold no lock that it takes. A callback may remove itself. */
static inline int gpushim_remove_reclaim_callback(uint64_t handle) {
  int (*call)(uint64_t);
  return gpushim_find_("gpushim_v1_remove_reclaim_callback", &call) ? call(handle) : 0;
}

/* Gives gpushim's idle memory on one device, or on GPUSHIM_ALL_DEVICES, back to the driver. Returns
 * how many bytes that was. If the device falls quiet within 20 ms, it also splits the long pages
 * that live blocks pin; other threads' work is held back meanwhile, and addresses do not change. */
static inline uint64_t gpushim_trim(int device) {
  uint64_t (*call)(int);
  return gpushim_find_("gpushim_v1_trim", &call) ? call(device) : 0;
}

/* Returns 1; or 0 if the process has not used the device. What was not filled in is zero. */
static inline int gpushim_read_counters(int device, struct gpushim_counters *counters) {
  int (*call)(int, struct gpushim_counters *, size_t);
  if (!counters) return 0;
  memset(counters, 0, sizeof *counters);
  if (!gpushim_find_("gpushim_v1_read_counters", &call)) return 0;
  return call(device, counters, sizeof *counters);
}

#ifdef __cplusplus
}
#endif

#endif
