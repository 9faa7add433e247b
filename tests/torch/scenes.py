"""Programs on PyTorch's real allocator and a card of 8 GiB: scenes.py LIBRARY SCENE."""

import ctypes
import gc
import os
import random
import sys
import threading
import time
import types
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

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
unlocks = declare(torch.allocator_unlocks, c_bool)
take_with_the_gil = declare(
    ctypes.PyDLL(sys.argv[1], handle=handle).extension_take, c_bool, c_size_t
)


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


class Storage(Tensor):
    _cdata = property(id)

    def nbytes(self):
        return self.size


def hide(base):
    """PyTorch holds a view's base where the collector does not look."""
    hidden = (ctypes.py_object * 1)()
    ctypes.cast(hidden, ctypes.POINTER(c_void_p))[0] = id(base)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(base))
    return hidden


class View:
    def __init__(self, storage, base=None):
        self.storage, self.hidden = storage, hide(base)

    @property
    def _base(self):
        return self.hidden[0]

    def untyped_storage(self):
        return self.storage

    def get_device(self):
        return 0


def counted(size, mark=3):
    """Like PyTorch's, it is freed when its last reference goes, and not by a finaliser before."""
    storage = Storage(size, mark)
    storage.block = new_capsule(storage.address, None, free_capsule)
    return View(storage)


def import_torch():
    """As much of the package as gpushim calls."""
    for name in "torch", "torch._C", "torch.cuda", "torch.nn":
        sys.modules[name] = types.SimpleNamespace(
            __version__="2.11.0",
            Tensor=View,
            Parameter=View,
            is_initialized=lambda: True,
            empty_cache=torch.allocator_empty,
            _cuda_emptyCache=torch.allocator_empty,
            _accelerator_setAllocatorSettings=lambda text: torch.allocator_set(text.encode()),
        )


def drop_in_a_cycle(tensor):
    record = [tensor]
    record.append(record)


def cycles():
    import_torch()
    gc.disable()
    for step in range(24):
        drop_in_a_cycle(counted(GIB, step))
        assert host_bytes() <= 3 * GIB
    assert not unlocks() and not gc.garbage and not gc.get_debug()


def cycles_beside_a_stuck_flush():
    import_torch()
    gc.disable()
    entered, finished = threading.Event(), threading.Event()
    sys.modules["torch.cuda"].empty_cache = lambda: entered.set() or finished.wait()
    try:
        for step in range(24):
            drop_in_a_cycle(counted(GIB, step))
            if step == 7:
                assert host_bytes() and entered.wait()
    finally:
        finished.set()


def cycles_on_a_worker():
    import_torch()
    gc.disable()

    def work():
        for step in range(9):
            drop_in_a_cycle(counted(GIB, step))
        while allocated() > 2 * GIB:
            time.sleep(0.01)

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()


def cycles_that_share_live_tensors():
    import_torch()
    gc.disable()
    kept = counted(7 * GIB)
    drop_in_a_cycle(View(kept.storage, base=kept))
    counted(2 * GIB)


def cycles_of_views():
    import_torch()
    gc.disable()
    base = counted(7 * GIB)
    drop_in_a_cycle([View(base.storage, base), base])
    del base
    counted(2 * GIB)


def cycles_on_the_host():
    import_torch()
    gc.set_threshold(1 << 30)
    for step in range(10):
        drop_in_a_cycle(counted(GIB, step))
    while allocated() > 8 * GIB:
        time.sleep(0.01)


def steps_on_the_host():
    import_torch()
    gc.set_threshold(1 << 30)
    collections = []
    gc.callbacks.append(lambda phase, _: phase == "stop" and collections.append(phase))
    _weights = [counted(GIB) for _ in range(9)]
    for _ in range(20):
        counted(64 * MIB)
        time.sleep(0.05)
    assert len(collections) <= 2


def retry():
    import_torch()
    Tensor(5 * GIB).drop()
    Tensor(6 * GIB).drop()
    assert not unlocks()
    assert not take(9 * GIB) and not unlocks()


def extension_beside_a_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    kept = Tensor(GIB, 5)
    Tensor(6 * GIB).drop()
    if not take_with_the_gil(5 * GIB):
        raise MemoryError
    kept.check()


def extension_beside_a_foreign_segment():
    """PyTorch reports more than it has taken from the driver, as with a pool's own allocator."""
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    Tensor(6 * GIB).drop()
    report = declare(process[REPORT], None, c_void_p, c_int64, c_size_t, c_size_t, c_uint16)
    report(512, 512, 512, 7 * GIB, FIRST_CARD)
    assert not take_with_the_gil(5 * GIB)


def extension_while_pytorch_throws():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    Tensor(6 * GIB).drop()
    driver.sim_fail(b"cuMemFree", c_uint64(1), False, ILLEGAL_ADDRESS)
    assert not take_with_the_gil(5 * GIB) and driver.sim_failures() == 1
    assert not allocated(), "which needs the allocator's lock"


torch.allocator_start()
try:
    globals()[sys.argv[2]]()
except MemoryError:
    print("OutOfMemoryError")
