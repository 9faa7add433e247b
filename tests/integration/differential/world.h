/* The state of the differential program, which makes seeded driver calls and prints a line for each
 * operation:   NUMBER KIND ARGUMENTS... | FIELD=VALUE...
 *
 * No line depends on an address or on timing. A code is printed as "ok" or "e<number>". Each
 * operation has random numbers of its own, and each episode starts from the same state, so one
 * difference between two runs disturbs at most the rest of its episode.
 *
 * Two kinds of call are risky, and made only on request. Driver 580 goes on counting a pool's block
 * as used after cuMemFree. It also crashes or hangs some time after a pool is destroyed in use. */
#ifndef TESTS_DIFFERENTIAL_WORLD_H
#define TESTS_DIFFERENTIAL_WORLD_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(array) ((array)[below(COUNT(array))])
/* What an output holds before a call. */
#define UNTOUCHED 0xaaaaaaaaaaaaaaaaULL

enum { BLOCKS = 96, WINDOW = 2048 };
/* The streams of each context. */
enum { LEGACY, PER_THREAD, BLOCKING, BLOCKING_2, NON_BLOCKING, NON_BLOCKING_2, STREAMS };
enum { DEFAULT_POOL, PLAIN_POOL, CAPPED_POOL, SHAREABLE_POOL, POOLS };

typedef struct Context {
  CUcontext handle;
  CUstream streams[STREAMS];
  CUevent event;
} Context;

typedef struct Block {
  CUdeviceptr address; /* 0 in an empty slot */
  size_t size;
  const char *store;
  CUmemoryPool pool; /* NULL for a plain block; it may have been destroyed since */
  Context *context;  /* where it is used */
  size_t stream;     /* all its pending work comes before the end of this one */
  uint64_t serial, buffer_id;
  bool painted; /* only then are its contents defined */
} Block;

typedef struct World {
  Context contexts[2]; /* the primary one and, in some episodes, a created one */
  Context *current;
  Block blocks[BLOCKS];
  CUmemoryPool pools[POOLS]; /* NULL while destroyed */
  size_t current_pool;
  uint8_t *pinned;    /* WINDOW bytes */
  CUdeviceptr mapped; /* a page mapped by hand, or 0 on a card that cannot */
  bool risky;
} World;
extern World world;
extern const char *const stream_names[STREAMS];
extern const char *const pool_names[POOLS];

/* record.c: random numbers and the output */

void operation_open(uint64_t seed, uint64_t number);
void operation_close(void);
size_t below(size_t limit);
bool one_in(size_t chances);
/* Every operation calls this once, before it notes anything. */
void announce(const char *format, ...) __attribute__((format(printf, 1, 2)));
void note(const char *field, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool note_code(const char *field, CUresult code);
/* For calls that only prepare the one under test: notes a failure, and nothing otherwise. */
#define EXPECT(call) expect(#call, call)
void expect(const char *call, CUresult code);

/* contexts.c: contexts, streams and the second thread */

/* Who makes a call: this thread, or the other one with some context current. */
typedef enum Caller { HERE, THREAD, THREAD_OTHER_CONTEXT, THREAD_NO_CONTEXT } Caller;
extern const char *const caller_names[];

bool thread_start(void);
void thread_stop(void);
Caller pick_caller(void);
/* Returns when the function has. */
void call_as(Caller caller, void (*function)(void *), void *argument);
void context_furnish(Context *context);
void context_enter(Context *context);
/* Makes the block's context current, and orders that stream of it behind the block's work. */
CUstream block_move(Block *block, size_t stream);
void block_finish(const Block *block);
void second_context_open(void);
void second_context_close(void);
void replace_stream(void);
void synchronize(void);

/* blocks.c */

size_t pick_size(size_t pool);
/* Where there is none, announces an operation that does nothing and gives NULL. */
Block *pick_block(void);
void allocate(void);
void allocate_badly(void);
void release(void);
void release_badly(void);
void release_all(void);

/* contents.c */

void paint(Block *block);
/* Of a window at each end and one between; 0 if the block is not painted. */
uint64_t checksum(Block *block);
void write_block(void);
void copy_block(void);
void read_block(void);
void overrun_block(void);

/* queries.c */

void note_buffer_id(Block *block);
void note_known(const char *field, CUdeviceptr address);
/* `block` may have been freed, if nothing has been allocated since. */
void note_pointer(Block *block, CUdeviceptr address);
void query_block(void);
void query_badly(void);
void share_block(void);
void set_sync_memops(void);
void query_card(void);

/* pools.c */

size_t pick_pool(void);
void toggle_pool(void);
void choose_pool(void);
void query_pool(void);
void set_pool_attribute(void);
void trim_pool(void);
void start_pools(void);
void reset_pools(void);

/* capture.c */

void capture(void);

#endif
