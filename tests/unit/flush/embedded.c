/* A program that embeds Python, starts it late and starts it again. It is linked to a relay that
 * has the name of PyTorch's allocator. */
#include <Python.h>

#include "tests/unit/flush/hooks.h"
#include "tests/unit/flush/require.h"

static const char fake_torch[] = "import sys, types\n"
                                 "calls = []\n"
                                 "sys.modules['torch.cuda'] = types.SimpleNamespace(\n"
                                 "    is_initialized=lambda: True,\n"
                                 "    empty_cache=lambda: calls.append(1))\n";

static bool asks(void) { return !hook_allocate(NULL, 1) && hook_last_asked(); }

int main(void) {
  hook_configure(0, 0, true);
  REQUIRE(!relay(&(struct link){hook_allocate}, 1));
  for (int round = 0; round < 2; round++) {
    REQUIRE(!asks() && hook_helpers_started() == 2 * round);
    Py_Initialize();
    REQUIRE(PyRun_SimpleString(fake_torch) == 0);

    PyErr_SetString(PyExc_KeyError, "the program's");
    REQUIRE(asks() && PyGILState_Check() && PyErr_Occurred() == PyExc_KeyError);
    PyErr_Clear();

    PyThreadState *state = PyEval_SaveThread();
    REQUIRE(asks() && !PyGILState_Check());
    PyEval_RestoreThread(state);

    REQUIRE(PyRun_SimpleString("assert calls == [1, 1]") == 0);
    REQUIRE(Py_FinalizeEx() == 0);
  }
  return 0;
}
