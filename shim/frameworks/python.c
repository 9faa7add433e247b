#include "shim/frameworks/python.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/base/symbols.h"
#include "shim/frameworks/python_api.h"

#include <stdatomic.h>
#include <stddef.h>

#define LOAD_TIMEOUT (2 * CLOCK_SECOND)

enum { PY_FILE_INPUT = 257 };

struct python py;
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

/* The script's globals, with no new reference. They are kept in the interpreter's private
 * dictionary, where the program does not see them and they die with the interpreter. */
static void *script_globals(void) {
  void *store = py.PyInterpreterState_GetDict(py.PyInterpreterState_Main());
  if (!store) return NULL;
  if (!py.PyDict_GetItemString(store, "gpushim")) {
    void *globals = python_natives();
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
static unsigned call_script(const char *function, uint64_t argument, bool on_main_thread) {
  void *globals = script_globals();
  void *call = globals ? py.PyDict_GetItemString(globals, "call") : NULL;
  py.PyErr_Clear();
  if (!call) return 0;
  void *result = py.PyObject_CallFunction(call, "sKi", function, (unsigned long long)argument,
                                          (int)on_main_thread);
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

unsigned python_call(const char *function, uint64_t argument) {
  if (!running()) return 0;
  int state = py.PyGILState_Ensure();
  unsigned result = 0;
  if (!task_abandoned()) {
    python_stop_collector();
    result = call_script(function, argument, false);
    py.PyErr_Clear();
    python_resume_collector();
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

static int run_errand(void *argument) {
  struct errand *errand = argument;
  errand->is_due = false;
  if (running() && !errand->is_running) {
    errand->is_running = true;
    (void)call_script(errand->function, errand->argument, true);
    errand->is_running = false;
  }
  return py.PyErr_Occurred() ? -1 : 0;
}

bool python_send_errand(struct errand *errand, uint64_t argument) {
  if (atomic_exchange(&errand->is_due, true)) return false;
  errand->argument = argument;
  if (python_call_soon(run_errand, errand)) return true;
  errand->is_due = false;
  return false;
}
