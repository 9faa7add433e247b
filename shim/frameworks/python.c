#include "shim/frameworks/python.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/base/symbols.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define LOAD_TIMEOUT (2 * CLOCK_SECOND)

enum { PY_FILE_INPUT = 257, PY_METH_VARARGS = 1, PY_METH_NOARGS = 4 };

/* PyMethodDef, which is part of the stable ABI. */
struct method {
  const char *name;
  void *(*function)(void *self, void *arguments);
  int flags;
  const char *doc;
};

/* Name, the name that it had before 3.13 if another, result and parameters. Objects and states are
 * opaque pointers, so no version's layout matters. */
#define PYTHON_FUNCTIONS(X)                                                                        \
  X(Py_IsInitialized, NULL, int, (void))                                                           \
  X(Py_IsFinalizing, "_Py_IsFinalizing", int, (void))                                              \
  X(Py_AddPendingCall, NULL, int, (int (*)(void *), void *))                                       \
  X(PySys_GetObject, NULL, void *, (const char *))                                                 \
  X(PyArg_ParseTuple, NULL, int, (void *, const char *, ...))                                      \
  X(Py_DecRef, NULL, void, (void *))                                                               \
  X(Py_BuildValue, NULL, void *, (const char *, ...))                                              \
  X(PyCFunction_NewEx, NULL, void *, (struct method *, void *, void *))                            \
  X(PyDict_GetItemString, NULL, void *, (void *, const char *))                                    \
  X(PyDict_SetItemString, NULL, int, (void *, const char *, void *))                               \
  X(PyErr_Clear, NULL, void, (void))                                                               \
  X(PyErr_Occurred, NULL, void *, (void))                                                          \
  X(PyEval_RestoreThread, NULL, void, (void *))                                                    \
  X(PyEval_SaveThread, NULL, void *, (void))                                                       \
  X(PyGILState_Ensure, NULL, int, (void))                                                          \
  X(PyGILState_GetThisThreadState, NULL, void *, (void))                                           \
  X(PyGILState_Release, NULL, void, (int))                                                         \
  X(PyImport_GetModuleDict, NULL, void *, (void))                                                  \
  X(PyInterpreterState_GetDict, NULL, void *, (void *))                                            \
  X(PyInterpreterState_Main, NULL, void *, (void))                                                 \
  X(PyInterpreterState_ThreadHead, NULL, void *, (void *))                                         \
  X(PyLong_AsLong, NULL, long, (void *))                                                           \
  X(PyObject_CallFunction, NULL, void *, (void *, const char *, ...))                              \
  X(PyObject_CallMethod, NULL, void *, (void *, const char *, const char *, ...))                  \
  X(PyRun_StringFlags, NULL, void *, (const char *, int, void *, void *, void *))                  \
  X(PyThreadState_GetUnchecked, "_PyThreadState_UncheckedGet", void *, (void))                     \
  X(PyThreadState_Next, NULL, void *, (void *))                                                    \
  X(PyUnicode_AsUTF8, NULL, const char *, (void *))

/* Constant once `found` is set. */
static struct python {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define X(name, old_name, result, parameters) result(*name) parameters;
  PYTHON_FUNCTIONS(X)
#undef X
  /* Null in releases that lack them. */
  void *(*PyThreadState_GetFrame)(void *);
  int (*PyGC_Disable)(void);
  int (*PyGC_Enable)(void);
} py;
static atomic_bool found;

static bool load_symbol(const char *name, const char *old_name, void *function) {
  return dlsym_into(function, RTLD_DEFAULT, name) ||
         (old_name && dlsym_into(function, RTLD_DEFAULT, old_name));
}

void python_load_symbols(void) {
  static atomic_flag claimed = ATOMIC_FLAG_INIT;
  struct python functions;
#define X(name, old_name, result, parameters)                                                      \
  if (found || !load_symbol(#name, old_name, &functions.name)) return;
  PYTHON_FUNCTIONS(X)
#undef X
  (void)load_symbol("PyGC_Disable", NULL, &functions.PyGC_Disable);
  (void)load_symbol("PyGC_Enable", NULL, &functions.PyGC_Enable);
  (void)load_symbol("PyThreadState_GetFrame", NULL, &functions.PyThreadState_GetFrame);
  /* Only a build without a GIL has this. There, another thread's frames may change at any time. */
  if (dlsym(RTLD_DEFAULT, "_Py_DecRefShared")) functions.PyThreadState_GetFrame = NULL;
  if (atomic_flag_test_and_set(&claimed)) return;
  py = functions;
  found = true;
}

/* On a helper: the requester may have a dlerror pending, or be awaited by a constructor that holds
 * the loader's lock. */
static void load_on_helper(void *unused) {
  (void)unused;
  python_load_symbols();
}

static bool running(void) { return py.Py_IsInitialized() && !py.Py_IsFinalizing(); }

/* With the GIL. Asking may make an object of the frame, which must not start a collection. */
static bool may_be_in_python(void *thread) {
  if (!py.PyThreadState_GetFrame) return true;
  bool was_on = py.PyGC_Disable && py.PyGC_Disable();
  void *frame = py.PyThreadState_GetFrame(thread);
  py.Py_DecRef(frame);
  if (was_on) py.PyGC_Enable();
  return frame != NULL;
}

static bool is_alone(const void *own) {
  bool is_listed = false;
  for (void *thread = py.PyInterpreterState_ThreadHead(py.PyInterpreterState_Main()); thread;
       thread = py.PyThreadState_Next(thread)) {
    if (thread != own && may_be_in_python(thread)) return false;
    is_listed |= thread == own;
  }
  return is_listed;
}

enum gil python_gil(bool from_binding) {
  /* A failure is not remembered: the program may load Python later. */
  static struct task_slot slot;
  if (!found)
    tasks_run(&(struct task){&slot, load_on_helper, .timeout = LOAD_TIMEOUT,
                             .backoff_timeout = LOAD_TIMEOUT / 20},
              1);
  if (!found || !running()) return GIL_ABSENT;
  /* PyGILState_Check always says yes once there has been a subinterpreter. */
  void *own = py.PyGILState_GetThisThreadState();
  if (!own || own != py.PyThreadState_GetUnchecked()) return GIL_NOT_HELD;
  return from_binding || is_alone(own) ? GIL_RELEASABLE : GIL_KEPT;
}

void python_run_tasks(enum gil gil, struct task *tasks, size_t count) {
  void *state = gil == GIL_RELEASABLE ? py.PyEval_SaveThread() : NULL;
  tasks_run(tasks, count);
  if (state) py.PyEval_RestoreThread(state);
}

/* Consumes the object. 0 for anything but a positive integer. */
static unsigned as_number(void *object) {
  long number = object ? py.PyLong_AsLong(object) : 0;
  py.PyErr_Clear();
  py.Py_DecRef(object);
  return number > 0 ? (unsigned)number : 0;
}

unsigned python_call_native(const char *module, const char *function) {
  void *object = running() ? py.PyDict_GetItemString(py.PyImport_GetModuleDict(), module) : NULL;
  return object ? as_number(py.PyObject_CallMethod(object, function, NULL)) : 0;
}

bool python_call_soon(int (*function)(void *), void *argument) {
  return found && running() && py.Py_AddPendingCall(function, argument) == 0;
}

/* Each of the frameworks imports gc. */
static unsigned call_gc(const char *method) { return python_call_native("gc", method); }

static atomic_int pauses;
static atomic_bool collector_was_on;

static void collector_pause(void) {
  pauses++;
  if (!call_gc("isenabled")) return;
  call_gc("disable");
  collector_was_on = true;
}

static void collector_resume(void) {
  if (--pauses == 0 && atomic_exchange(&collector_was_on, false)) call_gc("enable");
}

/* Python calls it in the child of a fork. */
static void *end_pauses(void *self, void *arguments) {
  (void)self;
  (void)arguments;
  pauses = 1;
  collector_resume();
  return py.Py_BuildValue("");
}

void (*_Atomic python_holders_listener)(const struct holder_list *list);

/* For the script: a row a call. One with a count of 0 ends the list, and its text is the keeper. */
static void *tell_holder(void *self, void *arguments) {
  (void)self;
  static _Thread_local struct holder_list *list __attribute__((tls_model("initial-exec")));
  int device = 0, at_failure = 0;
  const char *text = NULL;
  unsigned long long bytes = 0, count = 0;
  if (!py.PyArg_ParseTuple(arguments, "iiyKK", &device, &at_failure, &text, &bytes, &count))
    return NULL;
  if (!list) list = calloc(1, sizeof *list);
  if (list && count && list->count < HOLDERS_MAX) {
    struct holder *row = &list->rows[list->count++];
    *row = (struct holder){.bytes = bytes, .count = count};
    (void)snprintf(row->where, sizeof row->where, "%s", text);
  } else if (list && !count) {
    list->device = device;
    list->at_failure = at_failure;
    list->keeper = text;
    void *state = py.PyEval_SaveThread();
    if (python_holders_listener) python_holders_listener(list);
    py.PyEval_RestoreThread(state);
    free(list);
    list = NULL;
  }
  return py.Py_BuildValue("");
}

/* The script's globals, borrowed. They are kept in the interpreter's private dictionary, where the
 * program does not see them and they die with the interpreter. */
static void *script_globals(void) {
  void *store = py.PyInterpreterState_GetDict(py.PyInterpreterState_Main());
  if (!store) return NULL;
  if (!py.PyDict_GetItemString(store, "gpushim")) {
    static struct method method = {"end_pauses", end_pauses, PY_METH_NOARGS, NULL};
    static struct method tell = {"tell_holder", tell_holder, PY_METH_VARARGS, NULL};
    void *globals =
        py.Py_BuildValue("{sNsN}", method.name, py.PyCFunction_NewEx(&method, NULL, NULL),
                         tell.name, py.PyCFunction_NewEx(&tell, NULL, NULL));
    if (!globals) return NULL;
    void *none = py.PyRun_StringFlags(python_script, PY_FILE_INPUT, globals, globals, NULL);
    /* Another helper may have got there meanwhile, and be using its own. */
    if (none && !py.PyDict_GetItemString(store, "gpushim"))
      py.PyDict_SetItemString(store, "gpushim", globals);
    py.PyErr_Clear();
    py.Py_DecRef(none);
    py.Py_DecRef(globals);
  }
  return py.PyDict_GetItemString(store, "gpushim");
}

/* Leaves the exception set if `call` lets one through. */
static unsigned call_script(const char *function, uint64_t argument) {
  void *globals = script_globals();
  void *call = globals ? py.PyDict_GetItemString(globals, "call") : NULL;
  py.PyErr_Clear();
  if (!call) return 0;
  void *result = py.PyObject_CallFunction(call, "sK", function, (unsigned long long)argument);
  if (!result) return 0;
  const char *complaint = py.PyUnicode_AsUTF8(result);
  if (complaint) log_line(LOG_LEVEL_INFO, "flush: %s raised %s", function, complaint);
  py.PyErr_Clear();
  return as_number(result);
}

void python_call_in_place(const char *module, const char *function, const char *method) {
  if (!found || !running()) return;
  int state = py.PyGILState_Ensure();
  void *object =
      py.PyErr_Occurred() ? NULL : py.PyDict_GetItemString(py.PyImport_GetModuleDict(), module);
  if (object) {
    void *result = py.PyObject_CallMethod(object, function, NULL);
    if (result) py.Py_DecRef(py.PyObject_CallMethod(result, method, NULL));
    py.Py_DecRef(result);
    py.PyErr_Clear();
  }
  py.PyGILState_Release(state);
}

unsigned python_call(const char *function, uint64_t argument, bool pause_collector) {
  if (!running()) return 0;
  int state = py.PyGILState_Ensure();
  unsigned result = 0;
  if (!task_abandoned()) {
    if (pause_collector) collector_pause();
    result = call_script(function, argument);
    py.PyErr_Clear();
    if (pause_collector) collector_resume();
  }
  py.PyGILState_Release(state);
  return result;
}

static void (*refusal_listener)(unsigned framework, uint64_t asked);

static void *look_at_last_error(void *self, void *arguments) {
  (void)self;
  (void)arguments;
  void *globals = py.PySys_GetObject("last_value") ? script_globals() : NULL;
  /* Not through `call`, which an earlier exit handler may have closed. */
  void *function = globals ? py.PyDict_GetItemString(globals, "who_refused") : NULL;
  void *answer = function ? py.PyObject_CallFunction(function, NULL) : NULL;
  unsigned framework = 0;
  unsigned long long asked = 0;
  if (answer) (void)py.PyArg_ParseTuple(answer, "IK", &framework, &asked);
  py.PyErr_Clear();
  py.Py_DecRef(answer);
  if (framework) {
    void *state = py.PyEval_SaveThread();
    refusal_listener(framework, asked);
    py.PyEval_RestoreThread(state);
  }
  return py.Py_BuildValue("");
}

/* Each of the frameworks imports atexit. */
static int register_at_exit(void *unused) {
  (void)unused;
  static struct method method = {"gpushim", look_at_last_error, PY_METH_NOARGS, NULL};
  void *module = py.PyDict_GetItemString(py.PyImport_GetModuleDict(), "atexit");
  void *function = module ? py.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
  if (function) py.Py_DecRef(py.PyObject_CallMethod(module, "register", "N", function));
  py.PyErr_Clear();
  return 0;
}

void python_watch_exit(void (*refused)(unsigned framework, uint64_t asked)) {
  static atomic_flag asked = ATOMIC_FLAG_INIT;
  if (!found || !running() || atomic_flag_test_and_set(&asked)) return;
  refusal_listener = refused;
  (void)py.Py_AddPendingCall(register_at_exit, NULL);
}

static atomic_bool follow_is_due;

static int follow_torch(void *device) {
  if (running()) (void)call_script("follow_torch", (uintptr_t)device);
  follow_is_due = false;
  return py.PyErr_Occurred() ? -1 : 0;
}

bool python_follow_torch(int device) {
  if (atomic_exchange(&follow_is_due, true)) return false;
  if (python_call_soon(follow_torch, (void *)(uintptr_t)device)) return true;
  follow_is_due = false;
  return false;
}
