/* All that the pool needs from the outside: blocks, pages, fences and time.
 *
 * `device`, `context` and `stream` are the caller's own tokens, which the pool only passes back. A
 * call that fails changes nothing. Only context_wait and block_free wait for the device, but
 * event_record and event_await can block behind other calls on their stream. */
#pragma once

#include "pool/block.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Any other positive value is an error code of the backend, which the pool hands on. */
enum status {
  STATUS_OK = 0,
  STATUS_INVALID = 1,   /* the address is the pool's, but no live block starts there */
  STATUS_FULL = 2,      /* out of memory */
  STATUS_DECLINED = -1, /* nothing was done: leave the call to the driver */
  STATUS_BUSY = -2,     /* the fence has not retired */
};

/* Where work is queued: one stream or, with a null stream, a whole context. */
struct queue {
  void *context;
  void *stream;
};

/* A bit for each device that may only read a mapping, and for each that may write too. */
struct access {
  uint64_t readers, writers;
};

enum direction { TO_CARD, TO_HOST };

struct backend {
  int (*block_create)(void *context, uint64_t bytes, uint64_t *address);
  /* The program's own free, in stream order if the queue names a stream. */
  int (*block_free)(struct queue queue, uint64_t address);
  /* Gives an idle block back. The card has it once blocks_settle has said so. */
  int (*block_return)(void *context, uint64_t address);
  bool (*blocks_settle)(void *context);
  /* The start of the driver's allocation around an address, or 0. */
  uint64_t (*block_start)(void *device, uint64_t address);
  /* A block has ended, and no call of pool_free describes it. Called under the pool's locks. */
  void (*block_ended)(void *device, const struct block_info *info);
  /* Waits for all queued work, or declines if that is not safe now. */
  int (*context_wait)(void *context);

  int (*reserve)(void *device, uint64_t bytes, uint64_t *base);
  void (*unreserve)(void *device, uint64_t base, uint64_t bytes);
  int (*page_create)(void *device, uint64_t bytes, bool on_host, uint32_t traits, uint64_t *page);
  int (*page_release)(void *device, uint64_t page);
  int (*map)(void *device, uint64_t address, uint64_t bytes, uint64_t page);
  /* These two take any run of whole, mapped pages. */
  int (*grant)(void *device, uint64_t address, uint64_t bytes);
  int (*unmap)(void *device, uint64_t address, uint64_t bytes);
  int (*grant_as)(void *device, uint64_t address, uint64_t bytes, struct access access);

  /* Waits until no work is queued, and holds all other work back until `resume`. STATUS_BUSY at
   * the deadline, or declines. In between, `copy` returns once it is done. */
  int (*pause)(void *device, uint64_t deadline);
  int (*copy)(void *device, uint64_t to, uint64_t from, uint64_t bytes);
  /* The same in two halves. One copy in each direction can be under way. End only one that has
   * begun. */
  int (*copy_begin)(void *device, enum direction direction, uint64_t to, uint64_t from,
                    uint64_t bytes);
  int (*copy_end)(void *device, enum direction direction);
  void (*resume)(void *device);
  /* Whether the process has ever captured a graph. */
  bool (*has_captured)(void);
  /* For whoever listens: a launch names these bytes; and a pause has moved this many. */
  void (*used)(void *device, uint64_t launch, uint64_t address, uint64_t bytes, unsigned use);
  void (*moved)(void *device, uint64_t start, uint64_t end, uint64_t bytes);

  int (*event_create)(struct queue queue, void **event);
  void (*event_destroy)(struct queue queue, void *event);
  /* On a whole context, also orders the context's later work behind the event; may decline. */
  int (*event_record)(struct queue queue, void *event);
  int (*event_query)(struct queue queue, void *event);
  /* Tells the driver that the event has retired, so that it finishes the frees before it. */
  int (*event_settle)(struct queue queue, void *event);
  /* Orders the waiter's later work behind an event of `queue`. */
  int (*event_await)(struct queue waiter, struct queue queue, void *event);
  /* Whether another thread is inside a call on the stream, which a record might wait for. */
  bool (*is_in_call)(void *stream);
  /* Whether the stream has finished all of its work. */
  bool (*is_idle)(struct queue queue);

  /* Free bytes on the card. False if there is no way to ask now. */
  bool (*room)(void *device, uint64_t *bytes);
  /* Bytes that host pages may still take. */
  uint64_t (*host_room)(void *device);
  /* Makes the driver give up what its own pools and graphs keep. */
  void (*trim)(void *device);

  uint64_t (*now)(void *device); /* ns */
  void (*sleep)(void *device, uint64_t ns);
  /* False if `*word` is still `value` at the deadline. `wake` follows each change. */
  bool (*wait_while)(const atomic_uint *word, unsigned value, uint64_t deadline);
  void (*wake)(const atomic_uint *word);
};
