/* What gpushim knows of a framework. Each has a file of its own, which fills in one of these; what
 * needs its Python interface is a function of script.py, named here. Any member but the first two
 * may be null. */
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
  VIEW_ADDS_UP,   /* a total that is at least the live and the free bytes together */
  VIEW_WITH_HOST, /* it would put on the host by itself what does not fit, which fit does better */
};

enum { GARBAGE_UNBOUNDED = 1 << 30 };

struct framework_traits {
  const char *name;               /* also that of each of its libraries */
  const struct known_file *files; /* up to one without a pattern */
  /* Its allocator made the call: whether that has a cache, which it empties to try again. */
  bool (*retries)(const struct requester *requester);
  /* Whether it will try again after this failure, which is asked once for each. If null, it tries
   * twice. */
  bool (*will_retry)(const struct attempt *attempt);
  /* Whether its native code on this thread's stack would catch the error that comes after that. */
  bool (*catches_its_error)(void);
  bool shrinks; /* after a failure it asks for a little less, until it gets that */

  const char *empty;      /* empties its cache on a device, for someone else */
  const char *releasable; /* the MiB that doing so would give back; the device has a context */
  /* The first of those on all devices, without Python; false if it could not. */
  bool (*empty_without_gil)(void);
  void (*empty_on_main_thread)(void); /* for a function of python_call_soon */

  /* With these, its first cuMemCreate is a probe for fabric handles, and it creates all of a
   * tensor's pages before it maps one into a segment. The first gives the most that this thread's
   * segment is sure to hold, or 0 for the card's size. The second is for the retry after a page was
   * refused. */
  uint64_t (*segment_bound)(void);
  void (*lengthen_segment)(uint64_t bytes);
  /* With this, its allocator exports pages only to its like in another process, so a ticket will do
   * for a descriptor. It is called when the allocator reserves addresses. */
  void (*prepare_import)(void);

  /* What it holds unused: framework_tensors knows, or else this function says, in MiB. Its argument
   * is the request's bytes, above 8 bits for the device. */
  const char *unused;
  /* The MiB of its tensors that only reference cycles hold. Its argument has the device in 8 bits,
   * and above them whether it may guess GARBAGE_UNBOUNDED where it cannot count. */
  const char *garbage;
  void (*defragment)(void); /* has it strand less from now on, if it can; does not wait */

  /* Any library may be asking, since the framework may have others than those of `files`. */
  enum view (*view_of_card)(const struct requester *requester);

  /* In fit mode. The first sets its variables before main, and the second may correct them when the
   * library starts. */
  void (*prepare_fit)(void);
  void (*review_fit)(void);
};

extern const struct framework_traits torch_traits, cupy_traits, numba_traits, jax_traits;

/* All null for FRAMEWORK_NONE. */
const struct framework_traits *framework_traits(enum framework framework);

/* The framework that the library with this id is a part of. */
enum framework framework_of_library(uint8_t id);

/* What the framework that reports each of its tensors has on a device. */
struct tensor_totals {
  enum framework framework; /* FRAMEWORK_NONE if no tensors are known: then only `reports` is set */
  uint64_t tensors;
  uint64_t reserved; /* at the last report: emptying the cache makes none */
  uint64_t reports;
};

struct device;
struct tensor_totals framework_tensors(const struct device *device);

/* Numba's allocator is Python code, so its native stack is that of any user of a binding. */
void numba_recognise(struct requester *requester);

/* For the requester. A quick function of script.py, on a helper; 0 if the interpreter
 * cannot be asked in time, or GPUSHIM_FLUSH is off. */
unsigned framework_ask(const struct requester *requester, const char *function, uint64_t argument);

/* Whether a function that waits on the failing call is about running out of memory. */
enum readiness {
  READINESS_UNKNOWN,
  READINESS_NONE,     /* the error would end the job, or reach only a catch-all */
  READINESS_READY,    /* the program's code */
  READINESS_INTERNAL, /* the framework's own, as when it tries cuDNN's workspaces */
};

/* For the requester. */
enum readiness framework_readiness(const struct requester *requester);

/* For the thread in cuMemGetInfo, with no lock held. It walks the stack. */
enum view framework_view_of_card(void);

/* When the library starts, after options_load. */
void frameworks_review_fit(void);
