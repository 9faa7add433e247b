"""Flush and attribution in this interpreter: frameworks.py CASE. See test_frameworks.py."""

import atexit
import ctypes
import gc
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import fakes
from fakes import C10, CUBLAS, CUDART, CUPY, NONE, NUMBA, TORCH, chain, hooks, requester

CASES = {}

hooks.hook_library_name.restype = ctypes.c_char_p
hooks.hook_last_asked.restype = ctypes.c_bool
hooks.hook_configure.argtypes = [ctypes.c_uint64, ctypes.c_int, ctypes.c_bool]


def case(function):
    CASES[function.__name__] = function


def collector_is_stopped():
    return gc.get_threshold()[0] > 1 << 30


def idle_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()


@case
def no_framework_starts_no_thread():
    assert not chain(CUBLAS)(200)
    assert requester() == ("libcublas", NONE, False)
    assert hooks.hook_helpers_started() == 0


@case
def torch_starves_cupy():
    torch, cupy = fakes.torch(), fakes.cupy()
    torch.keep(90)
    modules = set(sys.modules)
    assert cupy.malloc(50)
    assert requester() == ("CuPy", CUPY, True)
    assert (torch.flushes, cupy.flushes) == (1, 0)
    assert set(sys.modules) == modules and threading.active_count() == 1


@case
def cupy_starves_torch():
    torch, cupy = fakes.torch(), fakes.cupy()
    cupy.keep(90)
    assert torch.malloc(50)
    assert requester() == ("PyTorch", TORCH, True)
    assert (torch.flushes, cupy.flushes) == (0, 1) and gc.isenabled()


@case
def torch_starves_cublas():
    torch = fakes.torch()
    torch.keep(90)
    assert chain("torch/lib/libtorch_cuda.so", CUBLAS)(50)
    assert requester() == ("libcublas", NONE, False)


@case
def allocator_deeper_on_the_stack_is_not_called():
    fakes.torch()
    assert not chain(C10, "libnccl.so.2")(200)
    assert requester() == ("libnccl", NONE, False)
    assert hooks.hook_helpers_started() == 0


@case
def torch_backends():
    torch = fakes.torch()
    for name, value, retries in [
        ("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64, backend: cudaMallocAsync", False),
        ("PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync", False),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", True),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", False),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "0", True),
    ]:
        os.environ[name] = value
        assert not torch.ask(200)
        assert requester() == ("PyTorch", TORCH, retries), (name, value)
        del os.environ[name]


@case
def frameworks_that_have_not_started_are_left_alone():
    torch = fakes.torch(initialized=False)
    fakes.numba(has_context=False)
    fakes.load(fakes.CUPY_MEMORY)
    assert not chain(CUBLAS)(200)
    assert not hooks.hook_last_asked() and torch.flushes == 0 and "cupy" not in sys.modules


@case
def cupy_with_another_allocator():
    default, own = fakes.cupy(), fakes.Cache(CUDART)
    default.keep(40)
    own.keep(40)
    sys.modules["cupy"].cuda.get_allocator = lambda: own.malloc
    assert chain(CUBLAS)(100)
    sys.modules["cupy"].cuda.get_allocator = lambda: fakes.driver_call
    assert not default.ask(1)
    assert requester() == ("CuPy", CUPY, False)


@case
def cupy_on_another_device_is_left_alone():
    cupy = fakes.cupy()
    hooks.hook_configure(0, 1, True)
    assert not chain(CUBLAS)(1) and cupy.flushes == 0


@case
def numba_is_flushed_and_recognised():
    pending, allocate, other_call = fakes.numba()
    pending.append(50)
    assert not allocate(150) and pending
    assert requester() == ("Numba", NUMBA, True)
    assert other_call(150) and not pending
    assert requester() == ("Numba", NONE, False)
    assert not chain(fakes.BINDINGS)(1)
    assert "python" in requester()[0] and requester()[1:] == (NONE, False)


@case
def numbas_successor_is_flushed_and_recognised():
    pending, allocate, other_call = fakes.numba(package="numba_cuda_mlir.numba_cuda")
    pending.append(50)
    assert not allocate(150) and requester() == ("Numba", NUMBA, True)
    assert other_call(150) and not pending


@case
def a_folder_with_a_frameworks_name_is_not_the_framework():
    for folder in "cupy", "numba":
        assert not chain(f"home/{folder}/venv/extension{fakes.TAG}")(200)
        assert requester() == ("extension", NONE, False)
    assert hooks.hook_helpers_started() == 0
    assert not chain(f"cupy/fft/extension{fakes.TAG}")(200) and requester()[0] == "CuPy"


@case
def a_native_thread_with_a_parked_state_does_not_keep_the_gil_here():
    """Autograd's thread is like this one after a backward pass."""
    if sys.version_info < (3, 9) or not getattr(sys, "_is_gil_enabled", lambda: True)():
        return
    api = ctypes.pythonapi
    api.PyInterpreterState_Main.restype = ctypes.c_void_p
    api.PyThreadState_New(ctypes.c_void_p(api.PyInterpreterState_Main()))
    fakes.torch().keep(60)
    assert chain("extension" + fakes.TAG, CUDART, hold_gil=True)(50) and gc.isenabled()


@case
def flush_off_runs_no_python():
    cupy = fakes.cupy()
    sys.modules["cupy"].cuda.get_allocator = os.abort
    hooks.hook_configure(0, 0, False)
    assert not cupy.ask(1)
    assert requester() == ("CuPy", CUPY, True)


@case
def a_framework_that_raises_spoils_nothing():
    fakes.torch()
    sys.modules["torch.cuda"].empty_cache = sys.exit
    fakes.cupy().keep(90)
    try:
        raise KeyError("the program's")
    except KeyError as error:
        assert chain(CUDART, hold_gil=True)(50)
        assert sys.exc_info()[1] is error and error.__context__ is None


@case
def gil_is_lent_from_a_binding():
    idle_thread()
    torch, cupy = fakes.torch(), fakes.cupy(hold_gil=True)
    for ask in cupy.ask, chain(CUDART, hold_gil=True), chain(fakes.BINDINGS, hold_gil=True):
        hooks.hook_configure(100, 0, True)
        torch.keep(90)
        assert ask(50)


@case
def gil_is_lent_from_unknown_code_only_by_a_lone_thread():
    torch, extension = fakes.torch(), chain("extension" + fakes.TAG, CUDART, hold_gil=True)
    torch.keep(60)
    assert extension(50)
    assert requester() == ("extension", NONE, False)
    torch.keep(50)
    idle_thread()
    assert not extension(50) and hooks.hook_helpers_started() == 1


@case
def gil_is_not_lent_while_the_runtime_starts():
    idle_thread()
    fakes.torch().keep(90)
    assert not chain(fakes.BINDINGS, "once/libpthread.so.9", CUDART, hold_gil=True)(50)
    assert "python" in requester()[0]


@case
def gil_is_lent_only_for_allocations():
    fakes.torch().keep(90)
    assert not chain(CUDART, hook="hook_load_module", hold_gil=True)(50)
    assert chain(CUDART, hook="hook_load_module")(50)


@case
def no_collection_runs_on_a_helper():
    torch, cupy = fakes.torch(hold_gil=True), fakes.cupy()
    cupy.keep(90)
    collected_on = set()
    gc.callbacks.append(lambda *_: collected_on.add(threading.get_ident()))
    gc.set_threshold(1)
    assert torch.malloc(50) and gc.isenabled()
    assert collected_on <= {threading.get_ident()}
    assert not chain(CUBLAS)(200) and collected_on <= {threading.get_ident()}
    gc.disable()
    assert not torch.malloc(200) and not gc.isenabled()


@case
def the_collectors_settings_stay_the_programs():
    def empty_cache():
        assert gc.isenabled()
        gc.disable()
        gc.set_threshold(55)

    fakes.torch()
    sys.modules["torch.cuda"].empty_cache = empty_cache
    _, *older = gc.get_threshold()
    assert not chain(CUBLAS)(200)
    assert not gc.isenabled() and gc.get_threshold() == (55, *older)


@case
def no_collection_runs_while_frames_are_listed():
    """Python 3.11 lists them under a lock that freeing a threading.local takes."""
    _, allocate, _ = fakes.numba()
    was_stopped = []
    sys._current_frames = lambda: was_stopped.append(collector_is_stopped()) or {}
    assert not allocate(200)
    assert was_stopped == [True] and not collector_is_stopped()


@case
def frames_are_listed_only_for_numba():
    sys._current_frames = os.abort
    assert not fakes.cupy().ask(200)


@case
def a_held_allocator_lock_delays_once_and_spares_the_others():
    torch, cupy = fakes.torch(), fakes.cupy()
    torch.keep(40)
    cupy.keep(40)
    cublas = chain(CUBLAS)
    with torch.lock:
        assert cublas(50)
        assert not any(cublas(50) for _ in range(100))
    while torch.cached:
        time.sleep(0.01)
    assert cublas(50)


@case
def another_thread_keeps_the_gil():
    """This thread holds it until a thread of C code has given up on its allocation."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return
    torch = fakes.torch()
    torch.keep(90)
    assert ctypes.PyDLL(os.environ["TEST_RELAY"]).relay_on_a_thread(hooks.hook_allocate, 50) == 0
    time.sleep(0.3)
    assert torch.flushes == 0, "a helper whose requester has left empties nothing"
    assert chain(CUBLAS)(50)


@case
def a_python_callback_gets_the_gil():
    kind = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)
    callback = kind(lambda _device, size, _user: hooks.hook_free(size))
    assert hooks.gpushim_v1_add_reclaim_callback(callback, None)
    assert chain(CUDART, hold_gil=True)(500)


@case
def requesters_on_many_threads():
    torch, cupy = fakes.torch(), fakes.cupy(hold_gil=True)
    asks = [torch.ask, cupy.ask, chain(CUBLAS), chain(CUDART, hold_gil=True)]
    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(lambda ask: ask(200), asks * 25))
    assert torch.flushes == cupy.flushes == 75 and gc.isenabled()


@case
def nothing_runs_during_finalisation():
    class Late:
        def __del__(self, ask=chain(CUBLAS), hooks=hooks, leave=os._exit):  # noqa: B008
            leave(ask(50) + hooks.hook_helpers_started())

    fakes.torch().keep(90)
    fakes.module("late", late=Late())
    sys.exit(9)  # the finaliser's status takes its place


@case
def exit_waits_for_a_late_helper():
    def empty_cache():
        failed.wait()
        time.sleep(0.2)
        os._exit(0)

    failed = threading.Event()
    fakes.torch()
    sys.modules["torch.cuda"].empty_cache = empty_cache
    assert not chain(CUBLAS)(200)
    failed.set()
    sys.exit(9)


@case
def a_child_inherits_nothing_of_a_late_helper():
    def in_child():
        if os.fork() == 0:
            sys.setprofile(refuse_to_wait)
            atexit._run_exitfuncs()
            sys.setprofile(None)
            was_on = not collector_is_stopped()
            fakes.cupy()  # whose lock is free
            torch.ask(200)
            os._exit(was_on + (not collector_is_stopped()))
        return ["off", "on once", "on", "waits at exit"][os.WEXITSTATUS(os.wait()[1])]

    def refuse_to_wait(frame, event, call):
        in_script = frame.f_code.co_filename == "<string>"
        if in_script and event == "c_call" and call.__name__ == "acquire":
            os._exit(3)

    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    torch, cupy = fakes.torch(), fakes.cupy()
    with cupy.lock:
        assert not torch.ask(200) and collector_is_stopped()
        assert in_child() == "on"
    while collector_is_stopped():
        time.sleep(0.01)


def library(ask):
    return hooks.hook_library_name(ask(0)).decode()


@case
def callers_at_the_same_depth_are_told_apart():
    names = {
        "libfirst.so": "libfirst",
        "libsecond.so.1.2": "libsecond",
        C10: "PyTorch",
        fakes.CUPY_MEMORY: "CuPy",
        "x" * 100 + ".so": "x" * 47,
    }
    for wrappers in [], [CUDART], [fakes.CUPY_RUNTIME, "libcudart-1a2b.so.12", "libcuda.so.1"]:
        asks = {name: chain(file, *wrappers, hook="hook_library") for file, name in names.items()}
        for _ in range(2000):
            for name, ask in asks.items():
                assert library(ask) == name, (wrappers, name, library(ask))
    assert "python" in library(chain(CUDART, hook="hook_library"))


@case
def libraries_beyond_the_table_are_unknown():
    seen = []
    for number in range(70):
        seen.append(library(chain(f"lib{number}.so", hook="hook_library")))
        time.sleep(0.02)
    assert seen == [f"lib{number}" for number in range(63)] + ["unknown"] * 7, seen
    assert hooks.hook_library_name(255) == b"unknown"


if __name__ == "__main__":
    hooks.hook_configure(100, 0, True)
    CASES[sys.argv[1]]()
