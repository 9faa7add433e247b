/* Seeded programs whose cost is compared, bare and preloaded. A program is a shape and a store. Its
 * calls depend only on the seed and the card's size, and any call that fails ends it. */
#ifndef TESTS_DIFFERENTIAL_COST_H
#define TESTS_DIFFERENTIAL_COST_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MUST(call) must(#call, call)

/* KEPT is stream-ordered with the release threshold at its maximum. MIXED chooses for each block
 * between PLAIN and ORDERED. */
typedef enum Store { PLAIN, ORDERED, KEPT, MIXED } Store;

/* One thread's view of the program. */
typedef struct Job {
  Store store;
  size_t largest; /* no block is longer */
  uint64_t random;
  CUcontext context;
  CUstream stream;
} Job;

typedef struct Block {
  CUdeviceptr address; /* 0 in an empty slot */
  size_t bytes;
  bool ordered;
} Block;

/* calls.c */
void must(const char *call, CUresult code);
void calls_start(void);
size_t below(Job *job, size_t count);
/* Every power of two in the range is as likely as any other. */
size_t size_between(Job *job, size_t least, size_t most);
CUstream new_stream(void);
CUevent new_event(void);
/* Allocates, and queues work on the block. */
Block take(Job *job, size_t bytes, CUstream stream);
void use(Block block, CUstream stream);
/* Frees the block, if the slot holds one. */
void give(Block *block, CUstream stream);
/* Stalls the stream until `resume`, as long work would, so that the host runs ahead of the card. A
 * stall ends by itself after two seconds. One at a time, and no PLAIN block is freed meanwhile. */
void stall(CUstream stream);
void resume(void);

/* meter.c. A run measures memory or time, since measuring memory disturbs the allocator. */
void meter_open(bool measures_memory);
/* As the driver itself counts them. */
size_t meter_free_bytes(void);
/* What the program took before this counts for nothing. */
void meter_start(void);
/* Prints "memory NAME HELD NEEDED": the bytes in use before and after idle memory has gone back. */
void point_of_need(const char *name);
/* Prints "time SECONDS". */
void meter_stop(void);

/* shapes.c */
void pipeline(Job *job);
void phases(Job *job);
void streams(Job *job);
void threads(Job *job);
void crowded(Job *job);
void sizes(Job *job);

#endif
