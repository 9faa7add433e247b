"""Device memory as the kernel driver counts it, which no preload can correct."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tests.gpu.processes import Skipped


def peak_during(action: Callable[[], object]) -> int:
    """The most bytes that CUDA's first device had in use, beyond those before the action."""
    try:
        nvml, driver = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Skipped(f"NVML is not installed: {error}") from error
    bus, device = ctypes.create_string_buffer(32), ctypes.c_void_p()
    if code := (
        driver.cuDeviceGetPCIBusId(bus, len(bus), 0)
        or nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(device))
    ):
        raise Skipped(f"NVML cannot find the card (code {code})")

    def used() -> int:
        total_free_used = (ctypes.c_uint64 * 3)()
        if code := nvml.nvmlDeviceGetMemoryInfo(device, total_free_used):
            raise Skipped(f"NVML cannot read the card's memory (code {code})")
        return int(total_free_used[2])

    def watch() -> int:
        peak = 0
        while not finished.wait(0.002):
            peak = max(peak, used())
        return max(peak, used())

    before, finished = used(), threading.Event()
    with ThreadPoolExecutor(1) as watcher:
        watching = watcher.submit(watch)
        try:
            action()
        finally:
            finished.set()
        return watching.result() - before
