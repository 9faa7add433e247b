/* Control of the simulated CUDA driver (libcuda.so.1), for tests.
 *
 * Programs call the ordinary driver API of <cuda.h>; this header adds what a real card does not
 * offer. Every function is thread-safe. None counts as a driver call or has a fault injected.
 *
 * Environment, read at the first call of any function:
 *   SIM_DEVICES=N           cards, 1 to 8 (1)
 *   SIM_MEMORY=SIZE         bytes on each card, with an optional K, M, G or T (80G)
 *   SIM_HOST_MEMORY=SIZE    bytes that host pages and pinned allocations may take (256G)
 *   SIM_CONTEXT_MEMORY=SIZE bytes that each context takes (0)
 *   SIM_MARGIN=SIZE         bytes that count as free, but that no allocation gets (0)
 *   SIM_BUS=SIZE            bytes that cross the bus in a millisecond. Kernels, copies and memsets
 *                           are then timed work, by the memory that they reach; the card's is
 *                           SIM_CARD_SPEEDUP times as fast (0: memory takes no time)
 *   SIM_DRIVER_VERSION=N    12000, say: newer functions are hidden from cuGetProcAddress and
 *                           return CUDA_ERROR_NOT_SUPPORTED (13000)
 *   SIM_NO_VMM=0,2          cards without virtual memory management
 *   SIM_NO_POOLS=1          cards without stream-ordered pools
 *   SIM_NO_HOST_PAGES=1     cards without host pages
 *   SIM_HOST_NODES=N        NUMA nodes, 1 to 8, which share SIM_HOST_MEMORY equally; the cards are
 *                           nearest to node 0 (1)
 *   SIM_NO_MEMPOLICY=1      pages on a named node are offered but refused, as in a container that
 *                           denies get_mempolicy. CUDA 13.0 has pages on no named node too
 *   SIM_NO_PEERS=1          no card can reach another, and only a copy that names both
 *                           contexts takes mapped pages from one to another
 *   SIM_INTEGRATED=0        cards that say that they are integrated
 *   CUDA_VISIBLE_DEVICES    card numbers, in the order in which the process sees them
 *   SIM_SHARED=PATH         processes that name the same file share the cards' capacity; the
 *                           memory of a process that dies comes back
 *   SIM_PARAMETERS=1        cuFuncGetParamInfo answers, so that a preload can read a launch
 *   SIM_EAGER=1             as sim_set_eager(true)
 *   SIM_LENIENT=1           as sim_set_lenient(true)
 *   SIM_FAIL=N[+][:CODE[:FUNCTION]]   as sim_fail(); "+" is from then on; CODE is 2 if left out
 *
 * Work. A stream is a queue. Kernels, copies, memsets and host functions are *work*:
 * - Ordinary work stays pending until sim_retire*() or a synchronising call needs it. Queries never
 *   run it. Past SIM_QUEUE_DEPTH entries on one stream, the oldest runs by itself.
 * - Timed work retires by itself `ms` after its launch, or after the timed work before it on its
 *   stream, and takes along the ordinary work that it is ordered behind.
 * - Parked work does the same, but once its gate is open.
 * - Work on a stream of the greatest priority, as gpushim's own are, retires at every second query
 *   that finds some pending, and takes along what it is ordered behind.
 *
 * Ordinary work behind timed or parked work stays pending after that, unless the driver is eager.
 * Event records, waits and stream-ordered frees are not work: they retire as soon as all that they
 * are ordered behind has. The memory of a retired free leaves its pool, or returns to the card,
 * only after a stream, event or context synchronise. Synchronising calls block on timed and parked
 * work. Host functions run on a thread of the driver's. A copy to or from pageable memory blocks
 * until its stream has finished, and meanwhile so do cuEventRecord on that stream and
 * cuEventCreate.
 *
 * Misuse. The driver prints "sim: " and one of these to stderr, then aborts:
 *   "unmapped under queued work"   cuMemUnmap of a page that pending work uses through that address
 *   "freed under queued work"      a free that is not ordered behind pending work on the block
 *   "reused under queued work"     two pending kernels of different owners, not ordered with each
 *                                  other, touch the same physical bytes (through any address)
 *   "illegal address"              a kernel is launched on a range that is not mapped, or that its
 *                                  device may not access
 *   "wrong contents"               a SIM_CHECK kernel finds another byte
 *   "destroyed stream", "destroyed event", "destroyed context"     use of such a handle
 *
 * Memory that was never written reads as SIM_DIRTY. Managed and pinned memory is real host memory.
 * Device addresses are only numbers. gpushim's host buffers are neither touched nor written, and
 * its two kernels are known by name; the hash is another function of the bytes than on a card. */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_API __attribute__((visibility("default")))

enum {
  SIM_DIRTY = 0xd7,
  SIM_CARD_SPEEDUP = 32,
  SIM_GATES = 1024, /* gates are numbered from 1 to SIM_GATES - 1, and start closed */
  SIM_QUEUE_DEPTH = 16384,
  SIM_RESIDENT_THREADS = 262144, /* a stack above 1 KiB takes its excess times this many bytes */
};

/* Kernels */

typedef enum sim_action {
  SIM_USE,   /* reads the range */
  SIM_PAINT, /* sets each byte of the range to `value` */
  SIM_CHECK, /* requires each byte of the range to be `value` */
  SIM_STORE, /* sets the 8 bytes of the range to `pointer` */
  SIM_FAULT, /* leaves a sticky CUDA_ERROR_ILLEGAL_ADDRESS in the context */
} sim_action;

/* The one parameter of sim_function(). All zero is an ordinary kernel that touches nothing. It
 * has no padding, where an old address could linger. */
typedef struct sim_work {
  uint64_t action; /* a sim_action */
  CUdeviceptr address;
  size_t bytes;
  uint8_t value, zeros[7];
  uint64_t owner;     /* say, a serial number of the allocation; 0 conflicts with nobody */
  uint32_t ms;        /* not 0: timed */
  uint32_t gate;      /* not 0: parked */
  size_t stack_bytes; /* the context's local memory grows to this at the launch, which can fail */
  CUdeviceptr pointer;
  /* Not 0: the kernel loads a pointer from `address`, and the next from where that points, this
   * many in all. Its range starts at the last. They are loaded when it may start. */
  uint64_t hops;
} sim_work;

/* cuModuleGetGlobal and cuLibraryGetGlobal give a context's one variable, of 4 KiB, by this name.
 * As an `address`, SIM_IN_VARIABLE plus an offset names it in a way that no preload can read. */
#define SIM_VARIABLE "sim_variable"
enum { SIM_IN_VARIABLE = 4096, SIM_VARIABLE_BYTES = 4096 };

/* Valid in every context, for every launch function. cuModuleGetFunction gives it too. */
SIM_API CUfunction sim_function(void);
/* A CUkernel that takes this many parameters of 8 bytes before its work, and ignores them. */
enum { SIM_WIDE_WORDS = 4000 };
SIM_API CUfunction sim_wide_kernel(void);
/* It has no parameters, and does nothing. */
SIM_API CUfunction sim_bare_function(void);

/* These are inline so that the launch comes from the program, where a preload sees it. */
static inline CUresult sim_launch(CUstream stream, sim_work work) {
  void *parameters[] = {&work};
  return cuLaunchKernel(sim_function(), 1024, 1, 1, 256, 1, 1, 0, stream, parameters, NULL);
}
static inline CUresult sim_kernel(CUstream stream, CUdeviceptr address, size_t bytes) {
  return sim_launch(stream, (sim_work){.address = address, .bytes = bytes});
}
static inline CUresult sim_paint(CUstream stream, CUdeviceptr address, size_t bytes, uint8_t value,
                                 uint64_t owner) {
  return sim_launch(
      stream,
      (sim_work){
          .action = SIM_PAINT, .address = address, .bytes = bytes, .value = value, .owner = owner});
}
static inline CUresult sim_check(CUstream stream, CUdeviceptr address, size_t bytes, uint8_t value,
                                 uint64_t owner) {
  return sim_launch(
      stream,
      (sim_work){
          .action = SIM_CHECK, .address = address, .bytes = bytes, .value = value, .owner = owner});
}
static inline CUresult sim_store(CUstream stream, CUdeviceptr address, CUdeviceptr pointer) {
  return sim_launch(stream, (sim_work){.action = SIM_STORE,
                                       .address = address,
                                       .bytes = sizeof pointer,
                                       .pointer = pointer});
}
static inline CUresult sim_timed(CUstream stream, CUdeviceptr address, size_t bytes, uint32_t ms) {
  return sim_launch(stream, (sim_work){.address = address, .bytes = bytes, .ms = ms});
}
static inline CUresult sim_parked(CUstream stream, CUdeviceptr address, size_t bytes,
                                  uint32_t gate) {
  return sim_launch(stream, (sim_work){.address = address, .bytes = bytes, .gate = gate});
}
static inline CUresult sim_fault(CUstream stream) {
  return sim_launch(stream, (sim_work){.action = SIM_FAULT});
}

/* As the image of cuModuleLoadData* or cuLibraryLoadData, or the path of cuModuleLoad, the text
 * SIM_IMAGE "64M" takes that much device memory until it is unloaded. Other images take none. */
#define SIM_IMAGE "sim-image:"

/* Retiring work. None of these waits for timed or parked work. NULL is the legacy stream of the
 * current context. The counts are of work only. */

/* Runs up to `count` of the stream's oldest, and what they are ordered behind. Returns how many. */
SIM_API size_t sim_retire(CUstream stream, size_t count);
/* Runs all that can run, in every context. Returns how many. */
SIM_API size_t sim_retire_all(void);
/* Runs one that is ordered behind nothing pending, chosen by `*seed`, which it advances. The choice
 * depends only on the seed and the calls made so far. False if there is none. */
SIM_API bool sim_retire_random(uint64_t *seed);
SIM_API size_t sim_pending(CUstream stream);
SIM_API size_t sim_pending_all(void);
/* A gate stays open until it is closed. */
SIM_API void sim_open(uint32_t gate);
SIM_API void sim_close(uint32_t gate);
/* While eager, ordinary work runs as soon as it can, as on a fast card. */
SIM_API void sim_set_eager(bool eager);
/* Threads that are now blocked inside a driver call. */
SIM_API size_t sim_blocked_threads(void);

/* While lenient, misuse does what a card would do: a destroyed handle gives an error code, an
 * illegal address or wrong contents a sticky fault, and the rest goes unnoticed. */
SIM_API void sim_set_lenient(bool lenient);

/* Observation. `device` is the ordinal that the process sees. */

/* What cuMemGetInfo gives bare. The idle chunks of the driver's pools are not free. */
SIM_API size_t sim_free_bytes(int device);
SIM_API size_t sim_total_bytes(int device);
/* Host pages, pinned allocations, and registered memory in whole pages of 2 MiB. */
SIM_API size_t sim_host_bytes(void);
SIM_API bool sim_is_mapped(CUdeviceptr address);
SIM_API bool sim_is_on_host(CUdeviceptr address);
/* Takes these 2 MiB of the device's addresses, which must stay unused, for host memory. */
SIM_API void sim_leave_to_the_host(CUdeviceptr address);

/* Calls so far, failed ones too, or of all functions for NULL. The name has no _v2, _ptsz or other
 * suffix ("cuMemAlloc") and covers every variant. An unknown name aborts. */
SIM_API uint64_t sim_calls(const char *function);
SIM_API void sim_reset_calls(void);

/* What exists now in this process. */
typedef struct sim_objects {
  size_t blocks;      /* from cuMemAlloc, cuMemAllocPitch and cuMemAllocManaged */
  size_t pool_blocks; /* stream-ordered, from the driver's pools and graphs */
  size_t mappings;
  size_t handles; /* from cuMemCreate, until both released and unmapped */
  size_t reservations;
  size_t events;
  size_t streams; /* created ones only */
  size_t pools;   /* created ones only */
  size_t contexts;
  size_t bound_bytes; /* in multicast objects and logical endpoints */
} sim_objects;
SIM_API sim_objects sim_count_objects(void);

/* Fault injection. A failed call changes nothing. cuGetProcAddress, cuGetErrorName and
 * cuGetErrorString are neither failed nor counted towards `nth`. */

/* Fails the `nth` call from now (1 is the next) of `function`, or of any for NULL, with `code`;
 * with `from_then_on`, all later ones too. Replaces the previous plan; `nth` 0 cancels it. */
SIM_API void sim_fail(const char *function, uint64_t nth, bool from_then_on, CUresult code);
/* While paused, calls from any thread are neither failed nor counted towards `nth`. */
SIM_API void sim_fail_pause(bool paused);
/* Calls that the current plan has failed. */
SIM_API uint64_t sim_failures(void);

#endif
