"""Mocks of PyTorch, CuPy and Numba, with the real ones' file names, locks and retries."""

import atexit  # noqa: F401 (the real frameworks import it)
import ctypes
import dis  # noqa: F401 (the real frameworks import it)
import gc  # noqa: F401 (the real frameworks import it)
import os
import shutil
import sys
import threading
import types
from pathlib import Path

TAG = ".cpython-312-x86_64-linux-gnu.so"
CUDART = "nvidia/lib/libcudart.so.13"
CUBLAS = "nvidia/lib/libcublas.so.13"
C10 = "torch/lib/libc10_cuda.so"
CUPY_RUNTIME = "cupy_backends/cuda/api/runtime" + TAG
CUPY_MEMORY = "cupy/cuda/memory" + TAG
XLA = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
BINDINGS = "cuda/bindings/driver" + TAG
NONE, TORCH, CUPY, NUMBA, JAX = range(5)


class Requester(ctypes.Structure):
    _fields_ = [
        ("library", ctypes.c_char * 48),
        ("framework", ctypes.c_int),
        ("retries", ctypes.c_bool),
        ("allocators", ctypes.c_uint),
        ("from_binding", ctypes.c_bool),
    ]


hooks = ctypes.CDLL(os.environ["TEST_HOOKS"])
hooks.hook_entered.restype = ctypes.c_bool
hooks.hook_free.argtypes = [ctypes.c_uint64]


def load(name):
    path = Path(os.environ["TEST_SITE"], name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if "/" in name:
            Path(os.environ["TEST_SITE"], name.partition("/")[0], "__init__.py").touch()
        shutil.copy(os.environ["TEST_RELAY"], path)
    return ctypes.CDLL(str(path)).relay


def chain(*names, hook="hook_allocate", hold_gil=False):
    """A function of a size that calls the hook through these libraries, outermost first."""
    links = [*map(load, names), getattr(hooks, hook)]
    first, *rest = (ctypes.cast(link, ctypes.c_void_p).value for link in links)
    kind = ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE
    function = kind(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint64)(first)
    array = (ctypes.c_void_p * len(rest))(*rest)
    return types.MethodType(function, array)  # adds no Python frame


def requester():
    hooks.hook_last_requester.restype = ctypes.POINTER(Requester)
    last = hooks.hook_last_requester().contents
    return last.library.decode(), last.framework, last.retries


class Cache:
    def __init__(self, *names, hold_gil=False):
        self.ask = chain(*names, hold_gil=hold_gil)
        self.lock = threading.RLock()
        self.cached = 0
        self.flushes = 0
        self.tries = 2

    def keep(self, size):
        assert self.ask(size)
        self.cached += size

    def malloc(self, size):
        with self.lock:
            return self.ask(size) or any(
                self.free_all_blocks() or self.ask(size) for _ in range(self.tries - 1)
            )

    def free_all_blocks(self):
        with self.lock:
            self.flushes += hooks.hook_entered()
            size, self.cached = self.cached, 0
            hooks.hook_free(size)


def module(name, **members):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)
    return sys.modules[name]


def torch(initialized=True, hold_gil=False):
    cache = Cache(C10, CUDART, hold_gil=hold_gil)
    module("torch.cuda", is_initialized=lambda: initialized, empty_cache=cache.free_all_blocks)
    return cache


def cupy(hold_gil=False):
    pool = Cache(CUPY_MEMORY, CUPY_RUNTIME, hold_gil=hold_gil)
    pool.tries = 3
    cuda = types.SimpleNamespace(
        MemoryPool=Cache,
        get_allocator=lambda: pool.malloc,
        runtime=types.SimpleNamespace(getDevice=lambda: 0, setDevice=lambda _: None),
    )
    module("cupy", __version__="14.0.1", cuda=cuda, get_default_memory_pool=lambda: pool)
    return pool


class Deallocations(list):
    def clear(self):
        while self:
            hooks.hook_free(self.pop())


class StartsCuda(types.SimpleNamespace):
    def __getattr__(self, name):
        os.abort()


def driver_call(ask, size):
    return ask(size)


def _attempt_allocation(allocator):
    return allocator()


def numba(has_context=True, package="numba.cuda"):
    """Returns its pending deallocations, its allocator and another of its driver calls."""
    load("numba/cuda/cext/mviewbuf" + TAG)
    pending = Deallocations()
    context = types.SimpleNamespace(memory_manager=types.SimpleNamespace(deallocations=pending))
    card = StartsCuda(primary_context=context if has_context else None)
    name = f"{package}.cudadrv.driver"
    space = vars(module(name, driver=StartsCuda(devices={0: card})))

    def adopt(function):
        return types.FunctionType(function.__code__, space, closure=function.__closure__)

    ask, call, attempt = chain(BINDINGS), adopt(driver_call), adopt(_attempt_allocation)
    return (
        pending,
        lambda size: attempt(adopt(lambda: call(ask, size))),
        lambda size: call(ask, size),
    )
