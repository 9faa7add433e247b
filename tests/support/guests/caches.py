"""Memory inside the caches of mock frameworks, on a 16 GiB card. SCENE names the function."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import fakes
from fakes import C10, CUDART, XLA, chain

GIB = 1 << 30
LOG = Path("log")
EXPAND = "expandable_segments:True"
REPORT = ctypes.CDLL(None)["_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"]
REPORT.argtypes = [ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_size_t] * 2, ctypes.c_uint16]
CUDA_0 = 1


def log():
    return LOG.read_text() if LOG.exists() else ""


def explanations():
    """Apart, since a function with these words is taken to be ready for the error."""
    return log().count("out of memory on")


@contextlib.contextmanager
def use_mem_pool(torch):
    torch.tries = 1
    yield
    torch.tries = 2


class Torch(fakes.Cache):
    """Also has a version and settings, and reports its tensors."""

    def __init__(self, version="2.11.0+cu130"):
        super().__init__(C10, CUDART)
        self.settings, self.allocated = "", 0
        fakes.module("torch", __version__=version)
        fakes.module("torch.cuda", is_initialized=lambda: True, empty_cache=self.free_all_blocks)
        fakes.module("torch.cuda.memory", use_mem_pool=use_mem_pool, _snapshot=self.snapshot)
        fakes.module(
            "torch._C",
            _accelerator_setAllocatorSettings=lambda text: vars(self).update(settings=text),
        )

    def snapshot(self):
        return {"allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": self.settings}}

    def pin(self, segment, tensor, error=0):
        assert self.malloc(segment)
        address = (1 << 40) + self.allocated
        self.allocated += tensor
        REPORT(address, tensor, self.allocated + error, segment, CUDA_0)


def the_profiler_hears_of_every_tensor():
    torch = Torch()
    REPORT(512, 1, 1, 1, CUDA_0)  # before the library has started
    torch.pin(GIB, 512)
    REPORT(512, 2, 0, 0, 0)
    library = ctypes.CDLL(str(Path(os.environ["TEST_SITE"], C10)))
    assert ctypes.c_int64.in_dll(library, "profiled_bytes").value == 515


def fragmentation_is_covered_with_one_line():
    torch = Torch()
    torch.pin(12 * GIB, GIB)
    assert torch.malloc(6 * GIB)
    assert torch.settings == EXPAND
    (line,) = log().splitlines()
    assert "11.0 GiB lay stranded" in line


def tensors_that_do_not_fit_fail():
    torch = Torch()
    torch.pin(12 * GIB, 8 * GIB)
    assert not torch.malloc(9 * GIB)
    assert EXPAND not in torch.settings and explanations() == 1


def sums_that_differ_get_no_cover():
    torch = Torch()
    torch.pin(12 * GIB, GIB, error=512)
    assert not torch.malloc(6 * GIB)


def a_users_setting_is_kept():
    torch = Torch()
    torch.settings = "roundup_power2_divisions:4"
    torch.pin(12 * GIB, GIB)
    assert torch.malloc(6 * GIB) and torch.settings == "roundup_power2_divisions:4"


def settings_that_cannot_be_read_are_kept():
    torch = Torch("2.2.0")
    sys.modules["torch.cuda.memory"]._snapshot = dict
    torch.pin(12 * GIB, GIB)
    assert torch.malloc(6 * GIB) and not torch.settings


def an_unknown_version_keeps_its_settings():
    torch = Torch("3.0.0")
    torch.pin(12 * GIB, GIB)
    assert torch.malloc(6 * GIB) and not torch.settings


def cupy_gets_the_error_that_it_is_ready_for():
    def attempt(size):
        with contextlib.suppress(cupy.OutOfMemoryError):
            return pool.malloc(size)

    pool, cupy = fakes.cupy(), sys.modules["cupy"]
    cupy.OutOfMemoryError = MemoryError
    assert pool.malloc(12 * GIB)
    pool.free_bytes = lambda: (4 + 6) * GIB
    assert not attempt(6 * GIB) and "rescued" not in log() and not explanations()
    assert pool.malloc(6 * GIB)


def searches_counted(ask):
    """Outgrows a small card through `ask`, and returns the counter that advice goes by."""
    os.environ.update(GPUSHIM_MODE="fit", GPUSHIM_LIMIT="1G", GPUSHIM_STATS="stats.json")
    torch = Torch()
    assert ask(torch, GIB // 2) and ask(torch, GIB) and not log()
    assert not chain(CUDART)(1 << 50)  # a failure has the statistics written
    return json.loads(Path("stats.json").read_text())["devices"][0]["searches"]


def a_search_that_runs_past_the_card_is_noticed():
    def attempt(torch, size):
        try:
            return torch.malloc(size)
        except RuntimeError:
            return False

    assert searches_counted(attempt) == 1


def a_job_that_is_simply_too_large_is_no_search():
    assert searches_counted(Torch.malloc) == 0


def cupy_gets_host_pages_only_if_its_arrays_fit():
    pool = fakes.cupy()
    assert pool.malloc(12 * GIB)
    sys.modules["cupy"].__version__ = "14.0.1"  # which counts the request as free
    pool.free_bytes = lambda: (4 + 9) * GIB
    assert not pool.malloc(9 * GIB) and explanations() == 1
    pool.free_bytes = lambda: (4 + 6) * GIB
    assert pool.malloc(6 * GIB) and "rescued CuPy from fragmentation" in log()


def fft_plans_are_cleared_on_the_asking_thread():
    def clear():
        cleared_on.append(threading.get_ident())
        pool.cached += 10 * GIB

    pool, cleared_on = fakes.cupy(), []
    fakes.module("cupy.fft._cache", get_plan_cache=lambda: types.SimpleNamespace(clear=clear))
    assert pool.malloc(10 * GIB) and pool.malloc(9 * GIB)
    assert cleared_on == [threading.get_ident()] and not log()


def an_idle_neighbour_empties_its_cache():
    os.environ.update(GPUSHIM_WAIT="20s", SIM_SHARED="card")
    idle = f"import fakes, sys; fakes.torch().keep({10 * GIB}); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Bc", idle], **pipes) as neighbour:
        neighbour.stdout.readline()
        assert chain()(9 * GIB) and "by waiting for other processes" in log()


def keep_a_whole_and_a_split_segment():
    torch = Torch()
    assert torch.malloc(4 * GIB)
    torch.keep(10 * GIB)
    split = [{"size": GIB, "state": "active_allocated"}, {"size": 3 * GIB, "state": "inactive"}]
    segments = [
        {"device": 0, "total_size": 4 * GIB, "segment_pool_id": (0, 0), "blocks": split},
        {"device": 0, "total_size": 10 * GIB, "blocks": [{"size": 10 * GIB, "state": "inactive"}]},
    ]
    sys.modules["torch.cuda"].memory_snapshot = lambda: segments
    print(flush=True)
    sys.stdin.read()


def free_beside_an_idle_cache(**settings):
    """In GiB, and whether a block of that size could be had on the card."""
    os.environ["SIM_SHARED"] = "card"
    variables = os.environ | {"SCENE": "keep_a_whole_and_a_split_segment"}
    os.environ.update(settings)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-B", __file__], env=variables, **pipes) as neighbour:
        neighbour.stdout.readline()
        time.sleep(1.5)
        free = chain(hook="hook_free_memory")(0) / 1024
        is_granted = chain()(11 * GIB) and "spilling" not in log()
        neighbour.communicate()
        return free, bool(is_granted)


def a_waiter_is_told_of_an_idle_cache():
    assert free_beside_an_idle_cache(GPUSHIM_WAIT="20s") == (12, True)


def a_job_under_fit_is_told_of_an_idle_cache():
    assert free_beside_an_idle_cache(GPUSHIM_MODE="fit") == (12, True)


def any_other_job_leaves_an_idle_cache_alone():
    assert free_beside_an_idle_cache() == (2, False)


def a_private_pool_gets_every_step_at_once():
    os.environ["GPUSHIM_SPILL"] = "4G"
    torch = Torch()
    with use_mem_pool(torch):
        assert torch.malloc(10 * GIB) and torch.malloc(7 * GIB)
    assert not torch.ask(2 * GIB), "outside it, the first try is deferred again"
    assert torch.ask(2 * GIB)


def the_last_try_lasts_for_all_of_a_tensors_pages():
    os.environ["GPUSHIM_SPILL"] = "8G"
    torch = fakes.torch()
    assert chain()(12 * GIB)
    torch.ask = chain(C10, CUDART, hook="hook_grow")
    assert torch.malloc(8 * GIB) and not explanations()


def pages_not_yet_mapped_are_not_stranded():
    torch = Torch()
    torch.pin(12 * GIB, 8 * GIB)
    torch.ask = chain(C10, CUDART, hook="hook_grow")
    assert not torch.malloc(9 * GIB) and "fragmentation" not in log()
    assert torch.malloc(6 * GIB) and log().count("fragmentation") == 1


def a_retry_that_never_comes_is_explained():
    torch = fakes.torch()
    assert torch.ask(10 * GIB)
    assert not torch.ask(9 * GIB) and not log()
    assert torch.ask(GIB) and explanations() == 1


def shrinking_requests_share_one_wait():
    os.environ.update(GPUSHIM_WAIT="1s", SIM_SHARED="card")
    busy = f"import fakes, sys; print(fakes.chain()({12 * GIB}), flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Bc", busy], **pipes) as neighbour:
        assert neighbour.stdout.readline() == b"1\n"
        ask, size, start = chain(XLA), 12 * GIB, time.monotonic()
        while not ask(size):
            size = size * 9 // 10
        assert 1 <= time.monotonic() - start < 8
        time.sleep(1.3)
        assert not explanations()


def shrinking_that_ends_badly_is_explained():
    ask = chain(XLA)
    assert ask(12 * GIB) and not ask(10 * GIB) and not ask(9 * GIB)
    while not explanations():
        time.sleep(0.01)
    assert "9.0 GiB" in log() and "from JAX" in log()


def room_that_the_driver_keeps_back_is_a_shortfall():
    driver = ctypes.CDLL("libcuda.so.1")
    assert chain()(15 * GIB)
    driver.sim_fail(b"cuMemAlloc", ctypes.c_uint64(1), True, 2)
    assert not chain()(GIB) and "at least 2.0 MiB more than the 16.0 GiB" in log()


def a_late_explanation_has_the_shortfall_of_its_time():
    ask = chain(XLA)
    assert ask(12 * GIB) and not ask(9 * GIB)
    fakes.hooks.hook_free(12 * GIB)
    assert ask(GIB)
    assert "at least 5.0 GiB more than the 16.0 GiB" in log()


os.environ["GPUSHIM_LOG_FILE"] = str(LOG)
try:
    globals()[os.environ["SCENE"]]()
finally:
    print(log())
