/* What gpushim knows of each framework. A framework has a file of its own, which fills in a struct
 * framework_traits. Any member but `name` and `files` may be null. Every other string member is the
 * name of a function of script.py, which uses the framework's Python interface. */
#pragma once

#include "shim/frameworks/objects.h"

/* One try of a request, by the framework's own allocator, that has run out of memory. */
struct attempt {
  const struct requester *requester;
  unsigned earlier; /* tries of the same request that have failed */
};

/* What a caller of cuMemGetInfo needs to see. */
enum view {
  VIEW_PLAIN,
  VIEW_ADDS_UP, /* a total that is at least the live and the free bytes together */
  /* Free memory that includes a share of the host's. The caller would otherwise offload to the host
   * by itself, which --fit does better. */
  VIEW_WITH_HOST,
};

enum { GARBAGE_UNBOUNDED = 1 << 30 };

struct framework_traits {
  const char *name; /* library_name gives it for each of the framework's libraries too */
  const struct known_file *files; /* ends with an entry whose pattern is null */
  /* Called when the framework's allocator is the requester: whether that allocator has a cache,
   * which it empties after a failure in order to try again. */
  bool (*retries)(const struct requester *requester);
  /* Whether the allocator will try again after this failure. Called once for each failure. If null,
   * the allocator makes two tries in all. */
  bool (*will_retry)(const struct attempt *attempt);
  /* Whether the framework's native code on this thread's stack would catch the out-of-memory error
   * that its allocator raises after the last try. */
  bool (*catches_its_error)(void);
  bool shrinks; /* after each failure, the allocator asks for a little less */

  /* Empties the cache on the device that is its argument, to make room for another requester. */
  const char *empty;
  /* Returns the MiB that `empty` would give back. The device must have a context. */
  const char *releasable;
  /* Does what `empty` does, but on all devices and without Python. False if it could not. */
  bool (*empty_without_gil)(void);
  void (*empty_on_main_thread)(void); /* empties the cache, from a python_call_soon callback */

  /* For an allocator with expandable segments (torch/segments.h). Its first cuMemCreate is a probe
   * for fabric handles, and it creates all of a tensor's pages before it maps one into a segment.
   *
   * `segment_bound` returns the most bytes that this thread's segment is sure to hold, or 0 for the
   * card's size. `lengthen_segment` is called after a page was refused, so that the segment which
   * the retry makes can hold `bytes`. */
  uint64_t (*segment_bound)(void);
  void (*lengthen_segment)(uint64_t bytes);
  /* Set if the allocator exports pages only to the same allocator in another process, so that a
   * ticket can replace the driver's descriptor. Called when the allocator reserves addresses. */
  void (*prepare_import)(void);

  /* Returns the MiB that lie unused in the cache; needed only if framework_tensors does not know.
   * Its argument is the device plus `request_bytes << 8`. */
  const char *unused;
  /* Returns the MiB of the tensors that only reference cycles hold. Its argument is the device plus
   * `may_guess << 8`. With `may_guess`, it returns GARBAGE_UNBOUNDED where it cannot count. */
  const char *garbage;
  /* Changes the allocator's settings, if it can, so that less is stranded in its cache from now on.
   * Does not wait. */
  void (*defragment)(void);

  /* What cuMemGetInfo should show this requester. It is called for every requester, since the
   * framework may have more libraries than `files` lists. */
  enum view (*view_of_card)(const struct requester *requester);

  /* For fit mode. `prepare_fit` sets the framework's environment variables before main, and
   * `review_fit` may correct them when gpushim starts. */
  void (*prepare_fit)(void);
  void (*review_fit)(void);
};

extern const struct framework_traits torch_traits, cupy_traits, numba_traits, jax_traits;

/* All null for FRAMEWORK_NONE. */
const struct framework_traits *framework_traits(enum framework framework);

/* The framework that the library with this id is a part of. */
enum framework framework_of_library(uint8_t id);

/* What a framework that reports each of its tensors has on a device. Only PyTorch does so.
 * `tensors` and `reserved` are in bytes, and `reports` counts the reports. */
struct tensor_totals {
  enum framework framework; /* FRAMEWORK_NONE if no tensors are known: then only `reports` is set */
  uint64_t tensors;
  uint64_t reserved; /* as of the last report; emptying the cache causes no report */
  uint64_t reports;
};

struct device;
struct tensor_totals framework_tensors(const struct device *device);

/* Asks Python whether Numba made the call, and if so updates `requester`. Numba's allocator is
 * Python code, so its native stack looks like that of any other user of a binding. */
void numba_recognise(struct requester *requester);

/* Call on the requester's thread. Runs a quick function of script.py on a helper, and returns its
 * result. Returns 0 if the GIL cannot be had, the function raises or is late, or GPUSHIM_FLUSH is
 * off. */
unsigned framework_ask(const struct requester *requester, const char *function, uint64_t argument);

/* Whether any function on the failing call's stack is ready to handle an out-of-memory error. */
enum readiness {
  READINESS_UNKNOWN,
  READINESS_NONE,     /* the error would end the job, or reach only a catch-all */
  READINESS_READY,    /* the program's code is ready for the error */
  READINESS_INTERNAL, /* the framework catches it, as when it tries cuDNN's workspaces */
};

/* Call on the requester's thread. */
enum readiness framework_readiness(const struct requester *requester);

/* Call on the thread that is in cuMemGetInfo, with no lock held. It walks the stack. */
enum view framework_view_of_card(void);

/* In fit mode, calls each framework's `review_fit`. Call at the start, after options_load. */
void frameworks_review_fit(void);
