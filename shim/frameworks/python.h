/* The process's Python interpreter, 3.8 or later, found at run time. Python code runs only on
 * helper threads (tasks.h), which have thread states of their own, or between two instructions of
 * the main thread. So the exception state of the requester, the thread that is in the driver call,
 * is never touched.
 *
 * A requester that holds the GIL has to release it for the helpers. Any thread may then take the
 * GIL, and the wait to get it back has no deadline. That deadlocks if the taker blocks on a lock
 * that the requester holds, and it breaks native code that counts on the GIL to keep other threads
 * out. Calling the frameworks on the requester's thread is no better, since they release the GIL
 * themselves. So the GIL is released only in two cases:
 *
 * - The requester is `from_binding`. The Python code that called the binding could have lost the
 *   GIL one instruction earlier, and a binding holds no lock and keeps no state across the call.
 * - No other thread is in Python code. Then the helpers take the GIL, and they run neither the
 *   program's code nor an allocator that is on the requester's stack. A native thread that enters
 *   Python just then, such as autograd's, could take it too; that cannot be foreseen. */
#pragma once

#include "shim/base/tasks.h"
#include "shim/frameworks/holders.h"

#include <stdbool.h>
#include <stdint.h>

/* Looks up Python's functions, which takes the loader's lock and may leave a dlerror. Call it when
 * gpushim starts. If Python is loaded later, python_gil has a helper repeat the lookup, which
 * cannot succeed while the requester is in a library's constructor and so holds that lock. */
void python_load_symbols(void);

enum gil {
  GIL_ABSENT,   /* no interpreter, or one that is starting or finalising */
  GIL_NOT_HELD, /* this thread does not hold the GIL */
  GIL_RELEASABLE,
  GIL_KEPT, /* held, and not safe to release */
};

/* The state of the GIL on the calling thread. Call it before python_run_tasks, which needs the
 * result, and before any helper uses python_call. */
enum gil python_gil(bool from_binding);

/* tasks_run, with the GIL released meanwhile if it is GIL_RELEASABLE. */
void python_run_tasks(enum gil gil, struct task *tasks, size_t count);

/* For a helper. Calls a function of script.py and returns its result; or 0 if it raised, the
 * interpreter is finalising or the requester left while the helper waited for the GIL.
 * The garbage collector is stopped meanwhile, so that no finaliser runs on the helper. */
unsigned python_call(const char *function, uint64_t argument);

/* Runs `module.function().method()` on the requester's own thread, if the module is loaded. This is
 * the exception to using helpers, for state that belongs to that thread. The function and the
 * method must be native. Only for a requester that is `from_binding`, which has the GIL or is about
 * to wait for it anyway. */
void python_call_in_place(const char *module, const char *function, const char *method);

/* Registers a Python exit handler. If the program ends on an error that a framework raised because
 * of its own memory limit, `refused` gets that framework, and the bytes that the error names or 0.
 * It runs on the main thread, without the GIL. Any thread may call this, and it does not wait. */
void python_watch_exit(void (*refused)(unsigned framework, uint64_t asked));

/* Has the main thread call `function` between two instructions, with the GIL and no lock of
 * PyTorch's. `function` returns 0, or -1 to raise. Any thread may call this, under any lock. False
 * if the call was not queued, because Python is not running or its queue is full. */
bool python_call_soon(int (*function)(void *), void *argument);

/* For a python_call_soon callback, or other code that holds the GIL: calls `module.function()` if
 * the module is loaded, and returns as python_call does. The function must be native, or the
 * program's signal handlers could raise in it. */
unsigned python_call_native(const char *module, const char *function);

/* A function of script.py for the main thread to run. An errand must have static storage. Set
 * `function`; the other fields are private. */
struct errand {
  const char *function;
  _Atomic uint64_t argument;
  _Atomic bool is_due;
  bool is_running;
};

/* Queues the errand with python_call_soon. False if that fails, or the errand is already queued. */
bool python_send_errand(struct errand *errand, uint64_t argument);

/* Receives each list of holders that the script finds, and runs without the GIL. Set it before the
 * script is asked for one. */
extern void (*_Atomic python_holders_listener)(const struct holder_list *list);

/* What `inspect` in script.py finds out about a thread. */
enum { SEEN_CUPY_WITHOUT_POOL = 1, SEEN_NUMBA = 2, SEEN_NUMBA_ALLOCATOR = 4 };

extern const char python_script[];
