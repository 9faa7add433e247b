"""Mock frameworks on a 16 GiB card, under the real library. SCENE names the function to run.

The library reads its options at the first use of CUDA, so a scene can still set them.
"""

import ctypes
import os
import subprocess
import sys
import types
from pathlib import Path

import fakes
from fakes import C10, CUBLAS, CUDART, chain

GIB = 1 << 30
LOG = Path("log")


def log():
    return LOG.read_text() if LOG.exists() else ""


def explanations():
    return log().count("out of memory on")


def one_cache_starves_another():
    torch, cupy = fakes.torch(), fakes.cupy()
    pending, numba_allocate, _ = fakes.numba()
    torch.keep(15 * GIB)
    cupy.keep(14 * GIB)
    assert numba_allocate(13 * GIB)
    pending.append(13 * GIB)
    torch.keep(12 * GIB)
    assert chain(CUBLAS)(11 * GIB)
    assert not (torch.cached or cupy.cached or pending)
    assert log().count("by emptying other caches") == 1 and not explanations()


def a_retry_that_cures_is_quiet():
    for cache in fakes.torch(), fakes.cupy():
        for _ in range(2):
            cache.keep(10 * GIB)
            assert cache.malloc(9 * GIB)
            fakes.hooks.hook_free(9 * GIB)
    assert not log()


def a_retry_spills_only_if_it_must():
    os.environ["GPUSHIM_SPILL"] = "4G"
    torch = fakes.torch()
    torch.keep(8 * GIB)
    assert torch.malloc(9 * GIB) and not log()
    assert torch.malloc(8 * GIB) and "by spilling" in log()


def a_retry_waits_only_if_it_must():
    os.environ.update(GPUSHIM_WAIT="5m", SIM_SHARED="card")
    holding = f"""
import fakes, pathlib, time
print(fakes.chain()({6 * GIB}), flush=True)
log = pathlib.Path("{LOG}")
while not log.exists():
    time.sleep(0.01)
"""
    with subprocess.Popen([sys.executable, "-Bc", holding], stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline() == b"1\n"
        torch = fakes.torch()
        torch.keep(6 * GIB)
        assert torch.malloc(7 * GIB) and not log()
        assert torch.malloc(7 * GIB) and "by waiting for other processes" in log()


def a_real_failure_is_explained_once():
    torch = fakes.torch()
    assert torch.malloc(10 * GIB) and chain(CUBLAS)(GIB)
    assert not torch.malloc(8 * GIB)
    assert explanations() == 1 and "another failure" not in log()
    assert "cuMemAlloc from PyTorch" in log()
    assert "live in PyTorch 10.0 GiB, libcublas 1.0 GiB" in log()


def flush_is_advised_when_off():
    os.environ["GPUSHIM_FLUSH"] = "off"
    torch = fakes.torch()
    torch.keep(15 * GIB)
    assert not chain(CUBLAS)(2 * GIB) and not torch.flushes
    assert "cure:    gpushim run --flush on " in log()


def an_allocator_without_a_retry_gets_every_step():
    os.environ.update(GPUSHIM_SPILL="4G", PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert fakes.torch().ask(17 * GIB)


def card_is_empty():
    driver = ctypes.CDLL("libcuda.so.1")
    driver.sim_free_bytes.restype = ctypes.c_size_t
    return driver.sim_free_bytes(0) == 16 * GIB


def is_kept(allocate):
    assert allocate(GIB // 8)
    fakes.hooks.hook_free(GIB // 8)
    return not card_is_empty()


def a_caching_allocators_free_goes_to_the_driver():
    os.environ["GPUSHIM_IDLE"] = "never"
    assert is_kept(chain(CUBLAS))
    for allocate in fakes.torch().ask, fakes.cupy().ask, fakes.numba()[1]:
        assert not is_kept(allocate)


def uncached_torch_keeps_the_block_cache():
    os.environ.update(GPUSHIM_IDLE="never", PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert is_kept(fakes.torch().ask)


def cupy_without_a_pool_keeps_the_block_cache():
    os.environ["GPUSHIM_IDLE"] = "never"
    pool = fakes.cupy()
    sys.modules["cupy"].cuda.get_allocator = lambda: len
    assert is_kept(pool.ask)


def a_constructor_is_rescued():
    fakes.torch().keep(15 * GIB)
    assert ctypes.c_int.in_dll(ctypes.CDLL("libeager.so"), "eager_result").value == 0


def a_run_of_pages_is_retried_as_a_whole():
    torch = fakes.torch()
    for size in 13, 2:
        assert chain()(size * GIB)
    torch.ask = chain(C10, CUDART, hook="hook_grow")
    for cached, size in (2, 3), (13, 10):
        torch.cached = cached * GIB
        assert torch.malloc(size * GIB)
    assert not log()
    assert not torch.malloc(12 * GIB)
    assert explanations() == 1


def free_memory_of_two_cards(mode):
    """In MiB, as accelerate plans with it; anyone else must see the cards as they are."""
    os.environ.update(GPUSHIM_MODE=mode, GPUSHIM_SPILL="1G")
    ask = chain("torch/lib/libtorch_python.so", CUDART, hook="hook_free_memory")

    def get_max_memory():
        return [ask(0), ask(1)]

    planner = vars(fakes.module("accelerate.utils.modeling"))
    fakes.module("accelerate")
    assert get_max_memory() == [16384, 16384]
    return types.FunctionType(get_max_memory.__code__, planner, closure=get_max_memory.__closure__)()


def accelerate_plans_with_the_host_behind_the_last_card():
    assert free_memory_of_two_cards("fit") == [16384, 16384 + 1024]


def accelerate_plans_as_bare_without_fit():
    assert free_memory_of_two_cards("pool") == [16384, 16384]


os.environ["GPUSHIM_LOG_FILE"] = str(LOG)
try:
    globals()[os.environ["SCENE"]]()
finally:
    print(log())
