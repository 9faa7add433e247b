/* All that the pool needs from the outside: blocks, pages, fences and time.
 *
 * `device`, `context` and `stream` are the caller's own tokens, which the pool only passes back. An
 * int result is an enum status, and a call that fails changes nothing. Times are in ns, and
 * deadlines are on the clock of `now`. context_wait and block_free wait for the device, as do those
 * that say so. event_record and event_await can block behind other calls on their stream. */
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

/* Masks with a bit for each device: those that may only read a mapping, those that may write too,
 * and those whose access is taken away. */
struct access {
  uint64_t readers, writers, barred;
};

/* The mover's own streams. */
enum channel { TO_CARD, TO_HOST, INSPECTIONS, CHANNELS };

enum { PIECES_MAX = 8192, RANGES_MAX = 64, TARGETS_MAX = 128, HASHED_MAX = 32, HASH_PARTS = 128 };

struct digest {
  uint64_t low, high;
};

/* The arguments and results of one round of the search and hash kernels, in host memory that the
 * card can read and write.
 *
 * The search looks at each aligned 8 bytes of `pieces`. A value that lies in one of `ranges` sets
 * `holds` for its piece, and `is_named` for each of `targets` that it lies in too. The kernel never
 * clears either. The hash leaves HASH_PARTS digests in `parts` for each span of `hashed`; the
 * caller sums their `low` and `high` separately. It is keyed anew in each process. All spans start
 * and end on multiples of 8, and hashed ones on multiples of 2 MiB. `pieces` or `hashed` may be
 * empty. */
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
  /* Frees an idle block without waiting. The card has the memory back once blocks_settle is
   * true. */
  int (*block_return)(void *context, uint64_t address);
  bool (*blocks_settle)(void *context);
  /* The start of the driver's allocation around an address, or 0. */
  uint64_t (*block_start)(void *device, uint64_t address);
  /* Reports the end of an allocation that no pool_free reports: a forwarded one, a stand-in, or a
   * block that ends with its context. Called under the pool's locks. */
  void (*block_ended)(void *device, const struct block_info *info);
  /* Waits for all queued work, or declines if that is not safe now, as during a capture. */
  int (*context_wait)(void *context);

  int (*reserve)(void *device, uint64_t bytes, uint64_t *base);
  void (*unreserve)(void *device, uint64_t base, uint64_t bytes);
  int (*page_create)(void *device, uint64_t bytes, bool on_host, uint32_t traits, uint64_t *page);
  int (*page_release)(void *device, uint64_t page);
  int (*map)(void *device, uint64_t address, uint64_t bytes, uint64_t page);
  /* grant gives this device and its peers full access. It, unmap and grant_as take any run of
   * whole, mapped pages. */
  int (*grant)(void *device, uint64_t address, uint64_t bytes);
  int (*unmap)(void *device, uint64_t address, uint64_t bytes);
  int (*grant_as)(void *device, uint64_t address, uint64_t bytes, struct access access);

  /* Waits until no work is queued, and holds new work back until `resume`. STATUS_BUSY at the
   * deadline, and STATUS_DECLINED if no pause is possible now. */
  int (*pause)(void *device, uint64_t deadline);
  void (*resume)(void *device);

  /* Starts the thread that calls pool_move, unless it runs. */
  int (*mover_start)(void *device);
  /* The queue lasts until its context is closed. */
  int (*channel_open)(void *device, enum channel channel, struct queue *queue);
  /* Queues a copy. Each address is that of a mapped page or of a buffer. */
  int (*copy)(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes);
  /* Waits for all that is queued on the stream. */
  int (*channel_wait)(struct queue channel);
  /* A buffer is ordinary host memory that copies reach at the bus's speed, and whose contents
   * outlast every context. `bytes` is a multiple of 2 MiB. buffer_release may wait for the
   * device. */
  int (*buffer_create)(void *device, uint64_t bytes, uint64_t *address);
  void (*buffer_release)(void *device, uint64_t address, uint64_t bytes);
  /* `inspection` returns the channel's one record, which lasts as long as the channel; or null if
   * there can be none. `inspect` queues a round. Leave the record alone until that has retired. */
  struct inspection *(*inspection)(struct queue channel);
  int (*inspect)(struct queue channel);

  /* A timer measures the device's time between two points of a stream. The calling thread must be
   * in a call on that stream to start or stop it. The timer is freed by a timer_read that does not
   * return STATUS_BUSY, by a timer_stop that fails, or when its context is closed. */
  int (*timer_start)(struct queue queue, void **timer);
  int (*timer_stop)(struct queue queue, void *timer);
  int (*timer_read)(struct queue queue, void *timer, uint64_t *ns);

  /* Notifications, made with no lock held. moved: the device was paused from `start` to `end`, and
   * `bytes` were copied meanwhile. paging_began: pages can move from now on. paging_failed: a page
   * could not be mapped at its address, and `what` completes the sentence "could not ...". */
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
  /* Room from other processes. All three may be null. Only one thread at a time is in seek_room or
   * wait_for_room.
   *
   * seek_room asks idle processes to make way until the card has `bytes` free for this one, and
   * returns the bytes that are on their way. It does not wait: repeat it until it returns 0, and
   * then call it with 0 bytes to finish. wait_for_room waits for busy processes, if the user wants
   * that, and seek_room must follow it. promised_room returns the bytes that earlier waiters are to
   * get. */
  uint64_t (*seek_room)(void *device, uint64_t bytes);
  void (*wait_for_room)(void *device, uint64_t bytes);
  uint64_t (*promised_room)(void *device);
  /* Makes the driver give up what its own pools and graphs keep. */
  void (*trim)(void *device);

  uint64_t (*now)(void *device); /* ns */
  void (*sleep)(void *device, uint64_t ns);
  /* Sleeps while `*word` is `value`; false if it still is at the deadline. Whoever changes the word
   * calls `wake`. */
  bool (*wait_while)(const atomic_uint *word, unsigned value, uint64_t deadline);
  void (*wake)(const atomic_uint *word);
};
