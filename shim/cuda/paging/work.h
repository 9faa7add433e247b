/* Tells the pools of each call that can touch or validate an address:
 *
 *   work_open(&call, kind, code, stream);
 *   add what it uses to call.usage
 *   result = work_begin(&call);
 *   if (result == CUDA_SUCCESS) result = work_end(&call, the driver's call, through the gate);
 *
 * Use it only while the library is active, outside the gate and with no lock held. */
#pragma once

#include "shim/cuda/paging/blind.h"
#include "shim/cuda/paging/usage.h"

extern atomic_bool follows_work;

/* Until this is true, no hook need call anything here. Then it stays so. */
static inline bool work_is_followed(void) {
  return atomic_load_explicit(&follows_work, memory_order_relaxed);
}
void work_follow(void);

/* Both before and after code is unloaded, since the driver reuses the handles of its kernels. */
void work_forget_kernels(void);

enum { FIRST_WORDS = 48 };

struct work_call {
  struct usage usage;
  struct work work;
  CUstream stream;
  bool blocks; /* the call is synchronous if it is a copy to or from the host */
  /* The rest is private. */
  bool has_unknown_stream;
  struct recorded_timer *timer;
  size_t pool_count;
  struct word first_words[FIRST_WORDS];
  struct {
    struct pool *pool;
    struct reach reach;
  } pools[DEVICES_MAX];
};

/* The stream is never null, but a query ignores it. */
void work_open(struct work_call *call, enum work_kind kind, uint64_t code, CUstream stream);
/* After a failure there is nothing to end, and the driver's call must not be made. */
CUresult work_begin(struct work_call *call);
/* Returns the result. */
CUresult work_end(struct work_call *call, CUresult result);

/* Opens and begins a call that queues nothing, but needs these bytes mapped. Unlike the others,
 * this may be called before work is followed. */
CUresult work_begin_query(struct work_call *call, struct span span);

/* Before the stream waits for the outside or is captured, or before it `ends`. At any time. */
void work_seal(CUstream stream, bool ends);

/* Says once which option to try, if the result is a kernel's fault and pages have been away. */
void work_explain_fault(void);
static inline CUresult work_note_result(CUresult result) {
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS) work_explain_fault();
  return result;
}
/* The same, for a fault that the program has seen in a call that does not do that. */
void work_look_for_fault(void);
