"""The card and the host as the benchmark's own process sees them, which is without gpushim."""

import contextlib
import ctypes
import re
import time
from collections.abc import Iterator
from pathlib import Path

from tests.gpu.processes import Failed

MIB, GIB = 1 << 20, 1 << 30
PAGE = 2 * MIB


class Card:
    def __init__(self) -> None:
        self.driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.driver, name)(*arguments):
            cause = "out of memory" if code == 2 else f"CUDA error {code}"
            raise Failed(f"the benchmark's own {name}: {cause}")

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def settled_free_bytes(self) -> int:
        """What an ended process gave back late would be a gift to the next."""
        before, end = -1, time.monotonic() + 3
        while (free := self.free_bytes()) != before and time.monotonic() < end:
            before = free
            time.sleep(0.02)
        return free

    @contextlib.contextmanager
    def taking(self, size: int) -> Iterator[ctypes.c_uint64]:
        if size < PAGE:
            raise Failed("the card has too little free memory for this job")
        block = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(size - size % PAGE))
        try:
            yield block
        finally:
            self.call("cuMemFree_v2", block)

    def bus_seconds_per_gib(self) -> float:
        """The fastest of ten copies from pinned memory to the card."""
        size, host, times = ctypes.c_size_t(GIB // 4), ctypes.c_void_p(), []
        self.call("cuMemAllocHost_v2", ctypes.byref(host), size)
        with self.taking(size.value) as block:
            for _ in range(10):
                began = time.perf_counter()
                self.call("cuMemcpyHtoD_v2", block, host, size)
                times.append(time.perf_counter() - began)
        self.call("cuMemFreeHost", host)
        return min(times) * GIB / size.value


def host_available() -> int:
    found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    return int(found[1]) << 10 if found else 0


class HostWatch:
    """The furthest that the host's available memory fell, at any `look`."""

    def __init__(self) -> None:
        self.before, self.fall = host_available(), 0

    def look(self) -> None:
        self.fall = max(self.fall, self.before - host_available())
