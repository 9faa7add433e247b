/* The functions that script.py gets from C. They keep the GIL, unless they say otherwise. */
#include "shim/frameworks/python.h"
#include "shim/frameworks/python_api.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* A threshold that no count reaches, and that no program would choose. */
enum { NEVER = INT_MAX - 7, GENERATIONS = 3 };

/* Under the GIL. */
static int stops, programs_thresholds[GENERATIONS];

/* Each of the frameworks imports gc. Reading the thresholds allocates, which could start a
 * collection, so the collector is off for that moment. */
static void set_stopped(bool stopped) {
  void *gc = py.PyDict_GetItemString(py.PyImport_GetModuleDict(), "gc");
  if (!gc) return;
  bool was_on = python_call_native("gc", "isenabled");
  (void)python_call_native("gc", "disable");
  int now[GENERATIONS];
  void *thresholds = py.PyObject_CallMethod(gc, "get_threshold", NULL);
  if (thresholds && py.PyArg_ParseTuple(thresholds, "iii", &now[0], &now[1], &now[2])) {
    for (int i = 0; i < GENERATIONS; i++) {
      if (now[i] != NEVER) programs_thresholds[i] = now[i];
      now[i] = stopped ? NEVER : programs_thresholds[i];
    }
    py.Py_DecRef(py.PyObject_CallMethod(gc, "set_threshold", "iii", now[0], now[1], now[2]));
  }
  py.PyErr_Clear();
  py.Py_DecRef(thresholds);
  if (was_on) (void)python_call_native("gc", "enable");
}

void python_stop_collector(void) {
  stops++;
  set_stopped(true);
}

void python_resume_collector(void) {
  if (--stops == 0) set_stopped(false);
}

/* Python calls it in the child of a fork. */
static void *end_stops(void *self, void *arguments) {
  (void)self;
  (void)arguments;
  if (stops) set_stopped(false);
  stops = 0;
  return py.Py_BuildValue("");
}

static void *keep_waiting(void *self, void *arguments) {
  (void)self;
  (void)arguments;
  task_progress();
  return py.Py_BuildValue("");
}

/* Null after an error. */
static void *describe_stack(void *innermost) {
  void *stack = py.Py_BuildValue("[]");
  void *frame = py.Py_BuildValue("O", innermost);
  while (stack && frame && py.PyObject_IsTrue(frame)) {
    void *entry = py.Py_BuildValue("NNN", py.PyObject_GetAttrString(frame, "f_code"),
                                   py.PyObject_GetAttrString(frame, "f_lasti"),
                                   py.PyObject_GetAttrString(frame, "f_globals"));
    void *caller = entry && py.PyList_Append(stack, entry) == 0
                       ? py.PyObject_GetAttrString(frame, "f_back")
                       : NULL;
    py.Py_DecRef(entry);
    py.Py_DecRef(frame);
    frame = caller;
  }
  py.Py_DecRef(frame);
  if (!py.PyErr_Occurred()) return stack;
  py.Py_DecRef(stack);
  return NULL;
}

/* A frame that the script held could outlive its call, and then its variables would be finalised on
 * our thread. */
static void *list_stacks(void *self, void *arguments) {
  (void)self;
  (void)arguments;
  void *stacks = py.PyObject_CallFunction(py.PySys_GetObject("_current_frames"), NULL);
  void *thread = NULL, *frame = NULL;
  for (ssize_t at = 0; stacks && py.PyDict_Next(stacks, &at, &thread, &frame);) {
    void *stack = describe_stack(frame);
    bool is_stored = stack && py.PyDict_SetItem(stacks, thread, stack) == 0;
    py.Py_DecRef(stack);
    if (is_stored) continue;
    py.Py_DecRef(stacks);
    return NULL;
  }
  return stacks;
}

void (*_Atomic python_holders_listener)(const struct holder_list *list);

/* The script calls this once for each row. A `count` of 0 ends the list, and that call's text is
 * the list's `keeper`. The listener runs without the GIL. */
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

void *python_natives(void) {
  static struct method methods[] = {{"end_stops", end_stops, PY_METH_NOARGS, NULL},
                                    {"keep_waiting", keep_waiting, PY_METH_NOARGS, NULL},
                                    {"list_garbage", python_list_garbage, PY_METH_O, NULL},
                                    {"list_stacks", list_stacks, PY_METH_NOARGS, NULL},
                                    {"tell_holder", tell_holder, PY_METH_VARARGS, NULL}};
  void *natives = py.Py_BuildValue("{}");
  for (size_t i = 0; natives && i < sizeof methods / sizeof *methods; i++) {
    void *function = py.PyCFunction_NewEx(&methods[i], NULL, NULL);
    if (function) (void)py.PyDict_SetItemString(natives, methods[i].name, function);
    py.Py_DecRef(function);
  }
  return natives;
}
