/* The part of Python's C interface that python.c looks up, shared with natives.c and heap.c. The
 * python_ functions declared here need the GIL. */
#pragma once

#include <sys/types.h>

enum { PY_METH_VARARGS = 1, PY_METH_NOARGS = 4, PY_METH_O = 8 };

/* PyMethodDef, which is part of the stable ABI. */
struct method {
  const char *name;
  void *(*function)(void *self, void *arguments);
  int flags;
  const char *doc;
};

/* Each row has the function's name, its name before 3.13 or null if unchanged, its result type and
 * its parameters. Objects and states are opaque pointers, so no version's layout matters. */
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
  X(PyDict_Next, NULL, int, (void *, ssize_t *, void **, void **))                                 \
  X(PyDict_SetItem, NULL, int, (void *, void *, void *))                                           \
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
  X(PyList_Append, NULL, int, (void *, void *))                                                    \
  X(PyList_GetItem, NULL, void *, (void *, ssize_t))                                               \
  X(PyList_Size, NULL, ssize_t, (void *))                                                          \
  X(PyLong_AsLong, NULL, long, (void *))                                                           \
  X(PyObject_CallFunction, NULL, void *, (void *, const char *, ...))                              \
  X(PyObject_CallFunctionObjArgs, NULL, void *, (void *, ...))                                     \
  X(PyObject_CallMethod, NULL, void *, (void *, const char *, const char *, ...))                  \
  X(PyObject_GetAttrString, NULL, void *, (void *, const char *))                                  \
  X(PyObject_IsTrue, NULL, int, (void *))                                                          \
  X(PyRun_StringFlags, NULL, void *, (const char *, int, void *, void *, void *))                  \
  X(PyThreadState_GetUnchecked, "_PyThreadState_UncheckedGet", void *, (void))                     \
  X(PyThreadState_Next, NULL, void *, (void *))                                                    \
  X(PyUnicode_AsUTF8, NULL, const char *, (void *))

/* Constant once the interpreter has been found. */
extern struct python {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define X(name, old_name, result, parameters) result(*name) parameters;
  PYTHON_FUNCTIONS(X)
#undef X
  /* Null in releases that lack them. */
  void *(*PyThreadState_GetFrame)(void *);
  int (*PyGC_Disable)(void);
  int (*PyGC_Enable)(void);
} py;

/* A new dictionary of the functions that script.py gets from C, or null. */
void *python_natives(void);

/* The script's `list_garbage`: a new list of the objects that a collection would free. */
void *python_list_garbage(void *self, void *gc);

/* Between these two calls, no automatic garbage collection starts on any thread. Pairs may nest.
 * They work through the collector's thresholds, so the program's gc.enable and gc.disable are not
 * affected, and thresholds that the program sets meanwhile are kept. */
void python_stop_collector(void);
void python_resume_collector(void);
