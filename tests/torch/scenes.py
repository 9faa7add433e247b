"""Programs on PyTorch's real allocator and a card of 8 GiB: scenes.py LIBRARY SCENE."""

import ctypes
import os
import random
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

MIB, GIB = 1 << 20, 1 << 30
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
FIRST_CARD = 1


def declare(function, result, *parameters):
    function.restype, function.argtypes = result, parameters
    return function


# Outside the global scope, as under `import torch`; lazily, since the runtime is incomplete.
process = ctypes.CDLL(None)
handle = declare(process.dlopen, c_void_p, c_char_p, c_int)(os.fsencode(sys.argv[1]), os.RTLD_LAZY)
assert handle, declare(process.dlerror, c_char_p)()
torch = ctypes.CDLL(sys.argv[1], handle=handle)
driver = ctypes.CDLL("libcuda.so.1")
take = declare(torch.allocator_take, c_void_p, c_size_t)
give = declare(torch.allocator_give, None, c_void_p)
allocated = declare(torch.allocator_allocated, c_int64)
profiled = declare(torch.allocator_profiled, c_int64)
host_bytes = declare(driver.sim_host_bytes, c_size_t)


class Tensor:
    def __init__(self, size, mark=3):
        self.address, self.size, self.mark = take(size), size, mark
        if not self.address:
            raise MemoryError
        assert not driver.cuMemsetD8_v2(c_uint64(self.address), mark, c_size_t(size))

    def check(self):
        for offset in 0, self.size // 2, self.size - 1:
            byte, address = c_uint8(), c_uint64(self.address + offset)
            assert not driver.cuMemcpyDtoH_v2(ctypes.byref(byte), address, c_size_t(1))
            assert byte.value == self.mark

    def drop(self):
        self.check()
        give(self.address)


def churn():
    """Leaves some tensors, and the profiler must have seen them all."""
    choices, tensors = random.Random(1), []
    for step in range(2000):
        if len(tensors) > choices.randrange(60):
            tensors.pop(choices.randrange(len(tensors))).drop()
        else:
            tensors.append(Tensor(choices.randint(1, 1 << choices.randint(1, 26)), step % 256))
        if step % 500 == 250:
            torch.allocator_empty()
        assert profiled() == allocated()
    assert tensors


def sums():
    """Reports of our own ask gpushim for its sum: it accepts the true one, and no other."""
    churn()
    report = declare(process[REPORT], None, c_void_p, c_int64, c_size_t, c_size_t, c_uint16)
    total = allocated()
    report(512, 512, total + 512, 8 * GIB, FIRST_CARD)
    report(512, -512, total, 8 * GIB, FIRST_CARD)
    print("now a false sum", file=sys.stderr, flush=True)
    report(512, 512, total, 8 * GIB, FIRST_CARD)


def survivor():
    Tensor(6 * GIB).drop()
    small = Tensor(64 * MIB, 5)
    Tensor(7 * GIB).drop()
    small.check()


def too_much():
    Tensor(6 * GIB).drop()
    kept = Tensor(2 * GIB, 5)
    assert not take(7 * GIB)
    assert not host_bytes()
    Tensor(3 * GIB).drop()
    kept.check()


def ten_gib():
    tensors = [Tensor(GIB, mark) for mark in range(10)]
    assert 2 * GIB <= host_bytes() <= 3 * GIB
    for tensor in tensors:
        tensor.drop()
    torch.allocator_empty()
    Tensor(7 * GIB).drop()


def first_page_on_a_full_card():
    ballast, pitch = c_uint64(), c_size_t()
    shape = c_size_t(MIB), c_size_t(8 * GIB // MIB), 4
    assert not driver.cuMemAllocPitch_v2(ctypes.byref(ballast), ctypes.byref(pitch), *shape)
    take(32 * MIB)
    assert not driver.cuMemFree_v2(ballast)
    Tensor(GIB).drop()


torch.allocator_start()
try:
    globals()[sys.argv[2]]()
except MemoryError:
    print("OutOfMemoryError")
