"""PyTorch's real allocator through ctypes. The program's first argument names its library."""

import ctypes
import os
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint64, c_void_p

MIB, GIB = 1 << 20, 1 << 30
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
FIRST_CARD = 1
ILLEGAL_ADDRESS = 700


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
new_capsule = declare(ctypes.pythonapi.PyCapsule_New, ctypes.py_object, *[c_void_p] * 3)
free_capsule = ctypes.cast(torch.allocator_give_capsule, c_void_p)
settings = declare(torch.allocator_settings, c_char_p)
max_split = declare(torch.allocator_max_split, c_size_t)
expands = declare(torch.allocator_expands, c_bool)
try_workspaces = declare(torch.allocator_try_workspaces, c_size_t, c_size_t)
take_with_the_gil = declare(
    ctypes.PyDLL(sys.argv[1], handle=handle).extension_take, c_bool, c_size_t
)


class Refused(RuntimeError):
    """Not named for running out of memory, which would make each function that raises it ready."""


class Tensor:
    def __init__(self, size, mark=3):
        self.address, self.size, self.mark = take(size), size, mark
        if not self.address:
            raise Refused
        assert not driver.cuMemsetD8_v2(c_uint64(self.address), mark, c_size_t(size))

    def check(self):
        for offset in 0, self.size // 2, self.size - 1:
            byte, address = c_uint8(), c_uint64(self.address + offset)
            assert not driver.cuMemcpyDtoH_v2(ctypes.byref(byte), address, c_size_t(1))
            assert byte.value == self.mark

    def drop(self):
        self.check()
        give(self.address)
