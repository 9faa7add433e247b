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

/* A bit for each device that may only read a mapping, for each that may write too, and for each
 * whose access has been taken away. */
struct access {
  uint64_t readers, writers, barred;
};

/* The mover's own streams. */
enum channel { TO_CARD, TO_HOST, INSPECTIONS, CHANNELS };

enum { PIECES_MAX = 8192, RANGES_MAX = 64, TARGETS_MAX = 128, HASHED_MAX = 32, HASH_PARTS = 128 };

struct digest {
  uint64_t low, high;
};

/* One round of the two kernels, in host memory that the card can read and write.
 *
 * The search looks at each aligned 8 bytes of the pieces. A word that lies in one of the ranges
 * sets `holds` for its piece, and `is_named` for each target that it lies in too. Neither is ever
 * cleared. The hash leaves HASH_PARTS digests for each hashed span, which are to be added up, half
 * by half. It is keyed anew in each process. All spans start and end on multiples of 8, and hashed
 * ones on multiples of 2 MiB. Either list may be empty. */
struct inspection {
  uint32_t piece_count, range_count, target_count, hashed_count;
  struct span pieces[PIECES_MAX], ranges[RANGES_MAX], targets[TARGETS_MAX], hashed[HASHED_MAX];
  uint8_t holds[PIECES_MAX], is_named[TARGETS_MAX];
  struct digest parts[HASHED_MAX][HASH_PARTS];
};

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
   * the deadline, or declines. */
  int (*pause)(void *device, uint64_t deadline);
  void (*resume)(void *device);

  /* Starts the thread that calls pool_move, unless it runs. */
  int (*mover_start)(void *device);
  /* The queue lasts until its context is closed. */
  int (*channel_open)(void *device, enum channel channel, struct queue *queue);
  /* Queues a copy between any two of pages and buffers. */
  int (*copy)(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes);
  /* Waits for all that is queued on it. */
  int (*channel_wait)(struct queue channel);
  /* Ordinary host memory that copies reach at the bus's speed, and whose contents outlast every
   * context. It takes a multiple of 2 MiB. Releasing it may wait for the device. */
  int (*buffer_create)(void *device, uint64_t bytes, uint64_t *address);
  void (*buffer_release)(void *device, uint64_t address, uint64_t bytes);
  /* The record for that channel's rounds, which lasts as long as it does; or null if there can be
   * none. `inspect` queues a round, and the record is the card's until that has retired. */
  struct inspection *(*inspection)(struct queue channel);
  int (*inspect)(struct queue channel);

  /* The device's time between two points of a stream, which the calling thread is in a call on.
   * Unless reading gives STATUS_BUSY, it ends the timer, as a failure to stop and closing the
   * context do. */
  int (*timer_start)(struct queue queue, void **timer);
  int (*timer_stop)(struct queue queue, void *timer);
  int (*timer_read)(struct queue queue, void *timer, uint64_t *ns);

  /* For whoever listens, with no lock held: the device was paused, and this many bytes
   * moved meanwhile; pages can move from now on; and a page could not be put at
   * its address, because the backend failed to do `what`. */
  void (*moved)(void *device, uint64_t start, uint64_t end, uint64_t bytes);
  void (*paging_began)(void *device);
  void (*paging_failed)(void *device, const char *what, int status);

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
  /* Other processes. All three may be null, and one thread at a time calls the first two.
   *
   * The first asks idle ones to make way until the card has these bytes free for this one, and
   * gives the room that is on its way. It does not wait: repeat it while that is not 0, and then
   * end with no bytes. The second waits for busy ones, if the user wants that, and the first must
   * follow. The third gives the room that those who were waiting first are to get. */
  uint64_t (*seek_room)(void *device, uint64_t bytes);
  void (*wait_for_room)(void *device, uint64_t bytes);
  uint64_t (*promised_room)(void *device);
  /* Makes the driver give up what its own pools and graphs keep. */
  void (*trim)(void *device);

  uint64_t (*now)(void *device); /* ns */
  void (*sleep)(void *device, uint64_t ns);
  /* False if `*word` is still `value` at the deadline. `wake` follows each change. */
  bool (*wait_while)(const atomic_uint *word, unsigned value, uint64_t deadline);
  void (*wake)(const atomic_uint *word);
};
