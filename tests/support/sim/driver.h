/* What the parts of the simulated driver share. One lock guards all of it, and every function here
 * expects that lock. Those that say they wait release it meanwhile; across a wait only contexts,
 * queues and pools are sure to stay in place, since they are never freed. */
#ifndef TESTS_SIM_DRIVER_H
#define TESTS_SIM_DRIVER_H

/* Makes <cuda.h> declare every ABI under its exported name, so the compiler checks ours. */
#define __CUDA_API_VERSION_INTERNAL // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include "shim/driver/layouts.h"
#include "tests/support/sim/functions.h"
#include "tests/support/sim/sim.h"
#include "tests/support/sim/tree.h"
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define MIB ((uint64_t)1 << 20)
#define PAGE (2 * MIB)
#define POOL_CHUNK (32 * MIB)
enum { MAX_NODES = 8 };
enum { MAX_DEVICES = 8, MAX_FORKS = 32, MAX_CONTEXT_DEPTH = 64, BLOCK_ALIGNMENT = 512, HOST = -1 };
enum { LOCALITY_DOMAINS = 2 };
/* Values that the CUDA 12.0 headers lack. */
enum { LOCATION_HOST = 2, LOCATION_HOST_NUMA = 3, LOCATION_LOCALITY_DOMAIN = 6 };

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
/* Saturates, so that a size near SIZE_MAX stays too large. */
static inline uint64_t round_up(uint64_t size, uint64_t unit) {
  return (smaller(size, UINT64_MAX / 2) + unit - 1) / unit * unit;
}
static inline uint32_t device_bit(int device) { return (uint32_t)1 << device; }
static inline void *as_pointer(uint64_t address) {
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

#define TRY(call)                                                                                  \
  do {                                                                                             \
    CUresult failure = (call);                                                                     \
    if (failure != CUDA_SUCCESS) return failure;                                                   \
  } while (0)
#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

typedef struct CUctx_st Context;
typedef struct CUstream_st Stream;
typedef struct CUmemPoolHandle_st Pool;
typedef struct Capture Capture;
typedef struct Queue Queue;
typedef struct Operation Operation;
struct CUgraphEdgeData_st;

/* A point in a queue, passed once the queue has retired that many operations. */
typedef struct Mark {
  Queue *queue;
  uint64_t count;
} Mark;

/* calls.c: the lock, call counts and injected faults */

#define FUNCTION_ID(name, suffix, version) ID_##name,
#define NO_ROW(name, suffix, version)
typedef enum FunctionId { SIM_FUNCTIONS(FUNCTION_ID, NO_ROW) FUNCTION_COUNT } FunctionId;

typedef struct Thread {
  uint32_t id;
  size_t depth;
  Context *contexts[MAX_CONTEXT_DEPTH];
  CUstreamCaptureMode capture_mode;
  bool in_host_function;
} Thread;
extern _Thread_local Thread this_thread;
extern sim_objects objects;

int lock_driver(void);
void unlock_driver(const int *held);
CUresult admit(FunctionId function);
/* Both hold the lock until the end of the enclosing block. ENTER opens a driver function. */
#define LOCK() __attribute__((cleanup(unlock_driver), unused)) const int held = lock_driver()
#define ENTER(name)                                                                                \
  LOCK();                                                                                          \
  TRY(admit(ID_##name))
/* Waits for wake_waiters(), or briefly if `poll`. */
void wait_for_change(bool poll);
/* Waits briefly, as a blocked call of the program's. */
void block(void);
void wake_waiters(void);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define MISUSE(...) (config.lenient ? (void)0 : die(__VA_ARGS__))
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *resize(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
#define NEW(type) ((type *)allocate(1, sizeof(type)))
void plan_failure(const char *function, uint64_t nth, bool from_then_on, CUresult code);
/* An object that opens with a node is its own handle: tree_at(registry, address) validates it. */
void register_handle(Node **registry, Node *node);

/* config.c */

typedef struct Config {
  int version, device_count, host_nodes;
  uint64_t card_bytes, host_bytes, context_bytes, margin_bytes;
  uint64_t bus_rate; /* bytes in a ms, or 0 if memory takes no time */
  const char *shared_path;
  bool eager, lenient, no_mempolicy, no_peers;
} Config;
extern Config config;
void configure(void);
/* Reads a number with an optional K, M, G or T. `what` names its source in an error. */
uint64_t parse_size(const char *what, const char *text);

/* card.c: capacity and addresses. `device` may be HOST for charges. */

/* Blocks cut from chunks. A chunk is charged from its first user until it is trimmed, and
 * cannot be trimmed between a stream-ordered free in it and the next synchronise. */
typedef struct Chunk {
  uint32_t users;    /* 0 if not charged, else one more than its blocks */
  uint64_t freed_in; /* the number of the synchronise that will observe its last free */
} Chunk;

typedef struct Heap {
  int device;
  uint64_t chunk, base, span, reserved, idle;
  uint64_t cap; /* on `reserved`; 0 for none */
  size_t top;   /* no chunk from here on is charged */
  Chunk *chunks;
  Node *space;
} Heap;

typedef struct Device {
  int card;
  bool has_vmm, has_pools, has_host_pages, integrated;
  uint64_t used;
  Node *small_space; /* free ranges in the pages that small plain blocks share */
  Context *primary;
  Pool *default_pool, *current_pool, *domain_pools[LOCALITY_DOMAINS];
  uint64_t graph_held, graph_used, graph_frees_pending;
} Device;
extern Device devices[MAX_DEVICES];

CUresult check_device(int device);
uint64_t card_free(int device);
/* Trims the driver's pools before it refuses. */
CUresult card_charge(int device, uint64_t bytes);
void card_refund(int device, uint64_t bytes);
/* Sizes are multiples of PAGE. Gives 0 when no addresses are left. */
uint64_t addresses_take(uint64_t size, uint64_t alignment);
void addresses_give(uint64_t start, uint64_t size);
bool is_device_address(uint64_t address);
CUresult heap_take(Heap *heap, uint64_t size, uint64_t *address);
void heap_give(Heap *heap, uint64_t address, uint64_t size, bool in_stream_order);
void heaps_observe_frees(void);
void heap_trim(Heap *heap, uint64_t keep);
void heap_close(Heap *heap);

/* ledger.c: SIM_SHARED. Between lock and unlock no other process changes its usage. */

void ledger_lock(void);
void ledger_unlock(void);
uint64_t ledger_used_by_others(int card);
void ledger_publish(int card, uint64_t used);

/* contents.c: physical memory */

typedef struct Use Use;
typedef struct Memory {
  size_t references;
  Node *extents;
  uint8_t *host;         /* if set, the bytes are here and not in `extents` */
  uint64_t shared_bytes; /* if not 0, `host` maps this much of `file` */
  int file;
  LIST_HEAD(, Use) uses;
  Node *claims; /* the uses with an owner, which a later owner must be ordered behind */
} Memory;

Memory *memory_new(void);
void memory_release(Memory *memory);
/* Adopts a file as its bytes. With -1 it makes one, which gets the bytes that have been written. */
void memory_share(Memory *memory, uint64_t bytes, int file);
void memory_fill(Memory *memory, uint64_t offset, uint64_t bytes, uint32_t pattern);
void memory_copy(Memory *to, uint64_t to_offset, const Memory *from, uint64_t from_offset,
                 uint64_t bytes);
bool memory_holds(const Memory *memory, uint64_t offset, uint64_t bytes, uint8_t value);
/* Either `data`, or a repeated pattern, lowest byte first. */
typedef struct Stretch {
  uint64_t bytes;
  uint32_t pattern;
  const uint8_t *data;
} Stretch;
/* The longest one at `offset`, of at most `bytes`. */
Stretch memory_stretch(const Memory *memory, uint64_t offset, uint64_t bytes);
uint64_t memory_word(const Memory *memory, uint64_t offset);

/* region.c: the address map, and which pending work uses what */

/* Whatever a context destroys with itself. */
typedef struct Owned {
  LIST_ENTRY(Owned) link;
  void *object;
  void (*destroy)(void *object);
} Owned;

typedef enum RegionKind {
  PLAIN,
  MANAGED,
  PINNED,
  IMPORTED,
  POOLED,
  GRAPH_OWNED,
  MAPPING,
  PAGEABLE
} RegionKind;

typedef struct Region {
  Node range; /* at the requested size */
  RegionKind kind;
  int device;
  bool on_host, sync_memops;
  bool is_registered;        /* PINNED, but the program's own memory */
  uint32_t readers, writers; /* of a mapping, a bit for each device */
  size_t references;
  uint64_t buffer_id;
  Memory *memory;
  Context *context; /* PLAIN to IMPORTED */
  Owned owned;      /* the same */
  Pool *pool;       /* POOLED */
  uint64_t taken;   /* POOLED: bytes of the heap that go back with it */
  Mark freed_at;    /* POOLED, while its free is pending and `owned` links it to its pool */
  struct Physical *physical; /* MAPPING */
} Region;

struct Use {
  Node claim; /* in its memory's claims while its size is not 0 */
  LIST_ENTRY(Use) link;
  Operation *operation;
  Region *region;
  uint64_t offset, bytes;
};
typedef struct Uses {
  Use *items;
  size_t count;
} Uses;

extern Node *regions;
/* Adopts a reference to `memory`. All but PAGEABLE regions enter the address map. */
Region *region_new(RegionKind kind, uint64_t address, uint64_t size, int device, Memory *memory);
void region_release(Region *region);
CUmemAccess_flags region_access(const Region *region, const Context *context);
/* Reports pending work on the region that `after` (which may be NULL) is not ordered behind. */
void region_check_unused(const Region *region, const Operation *after, const char *verb);
/* A range lies in one block, or in adjacent mappings. A NULL context skips the access check. */
bool range_is_usable(uint64_t address, uint64_t bytes, const Context *context, bool writes);
Uses uses_of_range(Operation *operation, uint64_t address, uint64_t bytes);
Uses uses_of_host(Operation *operation, uint64_t address, uint64_t bytes, bool snapshot);
void uses_release(Uses *uses);

/* queue.c: ordering and retirement */

typedef struct Marks {
  Mark *items;
  size_t count, capacity;
} Marks;

/* The kinds up to HOST_CALL are work. */
typedef enum CommandKind {
  KERNEL,
  FILL,
  COPY,
  INSPECT,
  HOST_CALL,
  WAIT_VALUE,
  MARKER,
  FREE,
  GRAPH_ALLOCATE
} CommandKind;

/* What a stream or a graph is asked to do. Every kind keeps its target range in `work`. */
typedef struct Command {
  CommandKind kind;
  sim_work work;
  CUdeviceptr source; /* COPY */
  uint32_t pattern;   /* FILL, WAIT_VALUE */
  unsigned flags;     /* WAIT_VALUE */
  CUhostFn function;  /* HOST_CALL has this or `callback` */
  CUstreamCallback callback;
  CUstream stream;
  void *argument;
  struct Round *round; /* INSPECT */
} Command;

struct Operation {
  Command command;
  Mark mark;
  Marks after;
  Uses target, source;
  Region *freed;
  uint64_t deadline_ns; /* 0 unless it is timed */
  bool started;         /* HOST_CALL */
  struct Stamp *stamp;  /* MARKER: gets the time at which it retires */
  Operation *next, *next_held;
};

/* Outlives its stream, and is recycled with its counts intact, so that marks never dangle. */
struct Queue {
  Context *context;
  bool blocking, orphaned, urgent;
  uint64_t issued, retired, last_deadline_ns;
  size_t work;
  size_t copiers; /* threads that are blocked in a pageable copy on it */
  Operation *first, *last;
  Operation *first_held, *last_held; /* timed, parked and waiting for a value */
  uint64_t search, searched_to;
  TAILQ_ENTRY(Queue) link;
};

void marks_add(Marks *marks, Mark mark);
void marks_merge(Marks *marks, const Marks *more);
/* Adds the end of every queue of the context and its green contexts, or of its blocking ones. */
void marks_add_context(Marks *marks, const Context *context, bool only_blocking);
bool marks_passed(Marks *marks);
/* The same for a query, which may make the urgent queues run. */
bool marks_poll(Marks *marks);
/* Waits, running ordinary work, and frees the marks. */
void marks_finish(Marks *marks);
Queue *queue_new(Context *context, bool blocking);
void queue_orphan(Queue *queue);
/* The caller completes the operation, then calls queue_start(), which may free it. */
Operation *queue_append(Queue *queue, const Command *command, Marks after);
void queue_start(Operation *operation);
/* Whether what the queue gets next is ordered behind the mark. */
bool queue_follows(Queue *queue, Mark mark);
bool ordered_behind(const Operation *later, const Operation *earlier);
/* Retires whatever retires by itself. */
void queues_settle(void);
void queues_tick(void);
uint64_t now_ns(void);

/* execute.c: what operations do */

void execute(Operation *operation);
bool value_arrived(const Operation *operation);

/* context.c */

struct CUctx_st {
  Node handle;
  int device;
  uint32_t id;
  bool alive;
  unsigned retains;
  unsigned freeing; /* threads inside cuMemFree, which hold up launches */
  uint32_t peers;
  CUresult fault; /* kept in `root` */
  Context *root;  /* itself, or a green context's primary one */
  Stream *legacy;
  Marks barrier;
  size_t limits[CU_LIMIT_MAX];
  uint64_t charged;
  CUdeviceptr variable; /* in `root`; 0 until it is asked for */
  LIST_HEAD(, Owned) owned;
};

/* NULL names the current context. context_usable() also gives the sticky fault. */
CUresult context_find(CUcontext handle, Context **context);
CUresult context_usable(CUcontext handle, Context **context);
Context *context_current(void);
void context_own(Context *context, Owned *owned, void *object, void (*destroy)(void *));
CUresult context_grow_stack(Context *context, uint64_t stack_bytes);
/* Waits for all the context's work, and gives nothing back. */
CUresult context_finish(Context *context);

/* stream.c */

/* How many commands of each stream in a capture are known to come first. */
typedef struct Clock {
  uint32_t seen[MAX_FORKS];
} Clock;

struct CUstream_st {
  Node handle; /* a per-thread stream's key is its thread and context instead */
  Node **registry;
  Owned owned;
  Context *context;
  Queue *queue;
  uint64_t id;
  Capture *capture;
  size_t fork;
  Stream *next_spare;
};

Stream *stream_new_legacy(Context *context);
CUresult stream_create(Context *context, unsigned flags, CUstream *stream);
/* stream_healthy() also gives the sticky fault; stream_usable() adds the rules of capture. */
CUresult stream_find(CUstream handle, Stream **stream);
CUresult stream_healthy(CUstream handle, Stream **stream);
CUresult stream_usable(CUstream handle, Stream **stream);
/* What a new operation on the stream must follow, besides the stream's own. */
Marks stream_dependencies(const Stream *stream);
void stream_wait(Stream *stream, const Marks *marks);
/* Waits. */
CUresult stream_finish(Stream *stream);
void streams_leave_thread(uint32_t thread);

/* event.c */

/* Shared by an event and the marker of its last record. */
typedef struct Stamp {
  size_t references;
  uint64_t ns;
} Stamp;
void stamp_release(Stamp *stamp);

CUresult context_wait_event(Context *context, CUevent event);

/* launch.c */

/* Queues the command or, on a capturing stream, records it. */
CUresult submit(Stream *stream, const Command *command);
/* Finds the range of a kernel that has not yet, and makes it a fault if that cannot be used. */
void kernel_resolve(Operation *operation);
/* What a launch of any of the program's kernels does. */
CUresult kernel_command(CUfunction function, void **parameters, Command *command);
CUresult check_ranges(const Command *command);
bool is_pageable(CUdeviceptr address);
extern size_t all_copiers; /* threads that are blocked in a pageable copy */

/* inspect.c: gpushim's search and hash */

/* NULL for any other name. */
CUfunction inspector_named(const char *name);
bool is_inspector(CUfunction function);
CUresult inspector_submit(Stream *stream, CUfunction function, const unsigned grid[2],
                          unsigned threads, const void *parameters);
/* Frees the round too, and only that in a faulted context. */
void inspector_run(struct Round *round, bool is_faulted);

/* capture.c, nodes.c and graph.c */

struct Capture {
  LIST_ENTRY(Capture) link;
  uint64_t id;
  uint32_t thread;
  CUstreamCaptureMode mode;
  bool invalid;
  CUgraph graph;
  bool owns_graph;
  size_t forks;
  Stream *streams[MAX_FORKS]; /* the first began it; NULL once destroyed */
  Clock clocks[MAX_FORKS];
};

/* By the symbol, since only the newest headers have their types. */
SIM_API CUresult begin_recapture(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                 void *callback,
                                 void *argument) __asm__("cuStreamBeginRecaptureToGraph");
SIM_API CUresult begin_cig_capture(CUstream stream,
                                   void *parameters) __asm__("cuStreamBeginCaptureToCig");
SIM_API CUresult end_cig_capture(CUstream stream) __asm__("cuStreamEndCaptureToCig");

SIM_API CUresult add_node(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
                          const void *edges, size_t count,
                          struct node_parameters *given) __asm__("cuGraphAddNode_v2");
SIM_API CUresult get_kernel_node(CUgraphNode node, struct kernel_node *kernel) __asm__(
    "cuGraphKernelNodeGetParams_v2");
SIM_API CUresult change_node(CUgraphExec executable, CUgraphNode node,
                             struct node_parameters *given) __asm__("cuGraphExecNodeSetParams");
SIM_API CUresult
change_kernel_node(CUgraphExec executable, CUgraphNode node,
                   const struct kernel_node *kernel) __asm__("cuGraphExecKernelNodeSetParams_v2");

/* A node that has no graph inside, and the node of the outermost graph that it is in, or is. */
typedef struct Step {
  Command command;
  CUgraphNode node, outermost;
} Step;

typedef struct Steps {
  Step *items;
  size_t count;
} Steps;

Capture *capture_find(uint64_t id);
/* Each of these three invalidates the captures that forbid the call, and then fails. */
CUresult capture_check_unsafe(void);
CUresult capture_check_context(const Context *context);
CUresult capture_check_legacy(const Context *context);
CUresult capture_refuse(Capture *capture, CUresult code);
CUresult capture_join(Capture *capture, Stream *stream, const Clock *clock);
void capture_leave(Stream *stream);
void capture_record(Stream *stream, const Command *command);
CUgraph graph_new(void);
bool graph_exists(CUgraph graph);
void graph_destroy(CUgraph graph);
void graph_append(CUgraph graph, const Command *command);
/* Copies and memsets must be mapped when they become nodes, and when those are instantiated. These
 * three check that. The caller frees the steps. */
CUresult graph_validate(const Command *command);
CUresult graph_steps(CUgraph graph, Steps *steps);
CUresult node_command(const struct node_parameters *given, Command *command);
CUresult graph_capture_allocation(Stream *stream, uint64_t size, CUdeviceptr *address);
CUresult graph_capture_free(Stream *stream, CUdeviceptr address);

/* blocks.c and pools.c */

/* Takes the block out of the address map now, and gives its memory back in stream order. */
void block_free_on(Stream *stream, Region *region);
void block_free_retired(Region *region);
Region *block_new(RegionKind kind, uint64_t address, uint64_t size, Context *context);
void block_free(void *block);
CUresult variable_find(Context *context, CUdeviceptr *address);
CUresult block_free_waiting(Region *region);
/* What every synchronising call gives back. */
void release_at_synchronize(void);

void pool_note_free(Region *region, const Operation *operation);
void pool_give(Region *region);
void pools_trim(int device);
void pool_trim_to_threshold(Pool *pool);
void pools_trim_to_thresholds(void);
CUmemAccess_flags pool_access(const Pool *pool, int device);
CUmemAllocationHandleType pool_handle_types(const Pool *pool);

/* vmm.c */

extern Node *reservations;
/* Gives a device or HOST. */
CUresult locate(const CUmemLocation *location, int *device);
CUresult apply_grants(const CUmemAccessDesc *grants, size_t count, uint32_t *readers,
                      uint32_t *writers);
CUmemAllocationHandleType mapping_handle_types(const Region *region);

#endif
