/* A program that embeds Python, starts it late and starts it again. It is linked to a relay that
 * has the name of PyTorch's allocator. */
#include <Python.h>

#include "tests/support/harness/case.h"
#include "tests/unit/flush/hooks.h"

static const char fake_torch[] = "import sys, types\n"
                                 "calls = []\n"
                                 "sys.modules['torch.cuda'] = types.SimpleNamespace(\n"
                                 "    is_initialized=lambda: True,\n"
                                 "    empty_cache=lambda: calls.append(1))\n";

static bool asks(void) { return !hook_allocate(NULL, 1) && hook_last_asked(); }

CASE(python_starts_late_and_again, LINKED) {
  hook_configure(0, 0, true);
  EXPECT(!relay(&(struct link){hook_allocate}, 1));
  for (int round = 0; round < 2; round++) {
    EXPECT(!asks() && hook_helpers_started() == 2 * round);
    Py_Initialize();
    EXPECT(PyRun_SimpleString(fake_torch) == 0);

    PyErr_SetString(PyExc_KeyError, "the program's");
    EXPECT(asks() && PyGILState_Check() && PyErr_Occurred() == PyExc_KeyError);
    PyErr_Clear();

    PyThreadState *state = PyEval_SaveThread();
    EXPECT(asks() && !PyGILState_Check());
    PyEval_RestoreThread(state);

    EXPECT(PyRun_SimpleString("assert calls == [1, 1]") == 0);
    EXPECT(Py_FinalizeEx() == 0);
  }
}
