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

/* Whether the pools need to hear of calls: from the start under --fit, and otherwise once paging
 * has begun. Until then no hook need call anything here. Once true, it stays true. */
static inline bool work_is_followed(void) {
  return atomic_load_explicit(&follows_work, memory_order_relaxed);
}
void work_follow(void);

/* Empties every thread's cache of kernel parameters. Call it both before and after code is
 * unloaded, since the driver reuses the handles of kernels. */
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

/* `code` is as in struct work. `stream` is never null, except for WORK_QUERY, which ignores it. */
void work_open(struct work_call *call, enum work_kind kind, uint64_t code, CUstream stream);
/* Waits until the pages that the call can reach are mapped, and holds them until work_end. After a
 * failure, make neither the driver's call nor work_end. */
CUresult work_begin(struct work_call *call);
/* Takes the result of the driver's call, and returns it unchanged. */
CUresult work_end(struct work_call *call, CUresult result);

/* work_open and work_begin for a call that queues nothing, but needs `span` mapped. Unlike
 * work_begin, it may be called before work is followed. */
CUresult work_begin_query(struct work_call *call, struct span span);

/* Records the fence behind the stream's work. Call it before the stream is made to wait or is
 * captured, and with `ends` before it is destroyed. It does nothing until work is followed. */
void work_seal(CUstream stream, bool ends);

/* After CUDA_ERROR_ILLEGAL_ADDRESS: if pages have been away, logs once that GPUSHIM_PAGING=mapped
 * may help. */
void work_explain_fault(void);
static inline CUresult work_note_result(CUresult result) {
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS) work_explain_fault();
  return result;
}
/* For the exit handler: asks each context for a kernel's fault and explains it, in case the program
 * saw the fault in a call that skips work_note_result. */
void work_look_for_fault(void);
