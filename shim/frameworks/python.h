/* The process's Python interpreter, 3.8 or later, found at run time. Python code runs only on
 * helpers, with thread states of their own, or between two instructions of the main thread. So the
 * requester's exception state is never touched.
 *
 * A requester that holds the GIL has to release it for the helpers. Any thread may then take it,
 * and the wait to get it back has no deadline. That deadlocks if the taker blocks on a lock of the
 * requester's, and it breaks native code that counts on the GIL to keep other threads out. Running
 * the frameworks in place is no better, since they release the GIL themselves. So it is released
 * only:
 *
 * - to get out of a binding. Python code called it, which could have lost the GIL one instruction
 *   earlier, and a binding holds no lock and keeps no state across the call; or
 * - when no other thread is in Python code. Helpers take it, and they run neither the program's
 *   code nor an allocator that is on the requester's stack. So could a thread of C code that calls
 *   into Python just then, such as autograd's, which cannot be foreseen. */
#pragma once

#include "shim/base/tasks.h"
#include "shim/frameworks/holders.h"

#include <stdbool.h>
#include <stdint.h>

/* Looks the interpreter up, which takes the loader's lock and may leave a dlerror. Call it when the
 * library starts: later, a helper does it, and cannot while a constructor is asking. */
void python_load_symbols(void);

enum gil {
  GIL_ABSENT,   /* no interpreter, or one that is starting or finalising */
  GIL_NOT_HELD, /* by this thread */
  GIL_RELEASABLE,
  GIL_KEPT, /* held, and not safe to release */
};

/* For the requester, and before any other function here. */
enum gil python_gil(bool from_binding);

/* tasks_run, with the GIL released meanwhile if it is GIL_RELEASABLE. */
void python_run_tasks(enum gil gil, struct task *tasks, size_t count);

/* For a helper. Calls a function of script.py and returns its result; or 0 if it raised, the
 * interpreter is finalising or the requester left while the helper waited for the GIL.
 * The garbage collector is stopped meanwhile, so that no finaliser runs on the helper. */
unsigned python_call(const char *function, uint64_t argument);

/* An exception to running on helpers, for state that belongs to the requester's thread: calls
 * a method of what a module's function returns, if the module is loaded. Both must be native. Only
 * for a requester that is `from_binding`, which has the GIL or is about to wait for it anyway. */
void python_call_in_place(const char *module, const char *function, const char *method);

/* If the program ends on an error from a framework's own setting, `refused` gets that framework and
 * the bytes that the error names or 0, on the main thread and without the GIL. Any thread may call
 * this, and it does not wait. */
void python_watch_exit(void (*refused)(unsigned framework, uint64_t asked));

/* Has the main thread call it between two instructions, with the GIL and no lock of PyTorch's. It
 * returns 0, or -1 to raise. Any thread may ask, under any lock. False if it must be asked again.
 */
bool python_call_soon(int (*function)(void *), void *argument);

/* For such a function: calls one of a module, if that is loaded, and returns as python_call does.
 * It must be native, or the program's signal handlers could raise in it. */
unsigned python_call_native(const char *module, const char *function);

/* A function of script.py for the main thread. It is static, and only `function` is not private. */
struct errand {
  const char *function;
  _Atomic uint64_t argument;
  _Atomic bool is_due;
  bool is_running;
};

/* python_call_soon for it. False too while the last one is still due. */
bool python_send_errand(struct errand *errand, uint64_t argument);

/* Gets the holders that the script finds, without the GIL. Set it before asking. */
extern void (*_Atomic python_holders_listener)(const struct holder_list *list);

/* What `inspect` in script.py finds out about a thread. */
enum { SEEN_CUPY_WITHOUT_POOL = 1, SEEN_NUMBA = 2, SEEN_NUMBA_ALLOCATOR = 4 };

extern const char python_script[];
