"""Programs on PyTorch's real allocator and a card of 8 GiB: scenes.py LIBRARY SCENE."""

import ctypes
import dis  # noqa: F401 (the real PyTorch imports it)
import errno
import gc
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
import types
import weakref
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint16, c_uint64, c_void_p

from bindings import (
    FIRST_CARD,
    GIB,
    ILLEGAL_ADDRESS,
    MIB,
    REPORT,
    Refused,
    Tensor,
    allocated,
    declare,
    driver,
    expands,
    host_bytes,
    max_split,
    process,
    profiled,
    settings,
    take,
    take_with_the_gil,
    torch,
    try_workspaces,
)
from stand_in import View, counted, import_torch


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


def share_one_at_a_time():
    """The worker checks each tensor, and leaves its answer in it."""
    share = declare(torch.allocator_share, c_size_t, c_void_p, c_char_p, c_void_p)
    command = sys.executable, __file__, sys.argv[1], "receive_tensors"
    tensors = [Tensor(30 * MIB, mark) for mark in range(1, 11)]
    text, offset = ctypes.create_string_buffer(4096), c_int64()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as end:
        for tensor in 2 * tensors:
            assert not driver.cuCtxSynchronize()
            length = share(tensor.address, text, ctypes.byref(offset))
            words = text.raw[:length].hex(), offset.value, tensor.size, tensor.mark
            print(*words, file=end.stdin, flush=True)
            tensor.mark += 20
            assert end.stdout.readline() == "done\n"
    assert end.returncode == 0
    for tensor in tensors:
        tensor.drop()
    torch.allocator_empty()


def receive_tensors():
    receive = declare(torch.allocator_receive, c_void_p, c_char_p, c_size_t)
    pidfd_open, pidfd_getfd = 434, 438
    denials = {
        "denied": [(pidfd_getfd, errno.EPERM)],
        "old_kernel": [(pidfd_open, errno.ENOSYS), (pidfd_getfd, errno.ENOSYS)],
    }
    for number, error in denials.get(os.environ["KIND"], []):
        assert declare(torch.deny_system_call, c_bool, c_int, c_int)(number, error)
    for line in sys.stdin:
        text, offset, size, mark = line.split()
        address = receive(bytes.fromhex(text), len(text) // 2) + int(offset)
        Tensor.check(types.SimpleNamespace(address=address, size=int(size), mark=int(mark)))
        assert not driver.cuMemsetD8_v2(c_uint64(address), int(mark) + 20, c_size_t(int(size)))
        receive(None, 0)
        print("done", flush=True)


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


def tensors_larger_than_the_card():
    """On a card of 1 GiB."""
    kept = Tensor(64 * MIB, 5)
    for size in 1300, 1300, 1500:
        Tensor(size * MIB).drop()
    torch.allocator_empty()
    assert not take(1024 * GIB)
    Tensor(1300 * MIB).drop()
    kept.check()


def benchmark_beside_the_host():
    _tensors = [Tensor(GIB) for _ in range(10)]
    assert declare(torch.allocator_largest_workspace, c_size_t)() < 8 * GIB


def expandable():
    Tensor(MIB)
    print(expands())


def first_page_on_a_full_card():
    ballast, pitch = c_uint64(), c_size_t()
    shape = c_size_t(MIB), c_size_t(8 * GIB // MIB), 4
    assert not driver.cuMemAllocPitch_v2(ctypes.byref(ballast), ctypes.byref(pitch), *shape)
    take(32 * MIB)
    assert not driver.cuMemFree_v2(ballast)
    Tensor(GIB).drop()


def drop_in_a_cycle(tensor):
    record = [tensor]
    record.append(record)


def cycles():
    import_torch()
    chosen = settings()
    gc.disable()
    for step in range(24):
        drop_in_a_cycle(counted(GIB, step))
        assert host_bytes() <= 3 * GIB
    assert settings() == chosen and not gc.isenabled()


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
    while worker.is_alive():
        worker.join(0.01)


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


def count_retries():
    _weights = [Tensor(GIB) for _ in range(9)]
    print(declare(torch.allocator_retries, c_int64)())


def cycles_that_hold_a_graph():
    import_torch()
    gc.disable()
    for _ in range(3):
        loss = counted(512)
        loss.is_leaf, loss.saved = False, counted(5 * GIB).storage
        drop_in_a_cycle(loss)
        del loss


def cycles_with_an_empty_graph():
    """The guess that a graph holds enough is made once."""
    import_torch()
    gc.disable()
    _kept = counted(6 * GIB)
    for step in range(2):
        loss = counted(512)
        loss.is_leaf = False
        drop_in_a_cycle(loss)
        del loss
        print(step, flush=True)
        counted(3 * GIB)
        torch.allocator_empty()


class Trial:
    """SQLite refuses a connection that is used from another thread."""

    def __init__(self, path, size):
        self.database, self.cycle, self.buffer = sqlite3.connect(path), self, counted(size)
        self.database.execute("create table losses (x)")
        self.database.execute("insert into losses values (1)")

    def __del__(self):
        self.database.commit()


def finalise_beside(work, garbage_size):
    import_torch()
    threads = []
    gc.set_threshold(1 << 30)
    gc.callbacks.append(lambda *_: threads.append(threading.get_ident()))
    _watch = weakref.ref(
        Trial("rows", garbage_size), lambda _: threads.append(threading.get_ident())
    )
    work()
    gc.collect()
    assert sqlite3.connect("rows").execute("select * from losses").fetchall() == [(1,)]
    assert set(threads) == {threading.get_ident()}


def finaliser_beside_a_search():
    finalise_beside(lambda: [counted(5 * GIB), largest(5 * GIB)], 4 * MIB)


def finaliser_beside_a_failure():
    finalise_beside(lambda: [counted(5 * GIB), take(5 * GIB)], 4 * MIB)


def finaliser_beside_a_rescue():
    finalise_beside(lambda: counted(5 * GIB), 5 * GIB)


def finaliser_beside_a_rescue_on_a_native_thread():
    finalise_beside(lambda: in_backward(5 * GIB), 5 * GIB)


def largest(size, allocate=Tensor):
    while True:
        try:
            allocate(size)
            return size
        except RuntimeError:
            size //= 2


def in_backward(size):
    """As on autograd's thread: it has no Python frames, and its caller waits without the GIL."""
    thread, address = c_uint64(), c_void_p()
    assert not process.pthread_create(ctypes.byref(thread), None, take, c_size_t(size))
    assert not process.pthread_join(thread, ctypes.byref(address))
    if not address:
        raise Refused


def strand_a_segment():
    import_torch()
    Tensor(6 * GIB).drop()
    return Tensor(64 * MIB, 5)


def choose(search):
    """Prints what a bare run must print too."""
    strand_a_segment()
    print(search(7 * GIB), host_bytes(), expands(), settings())


def search():
    choose(largest)


def search_on_a_native_thread():
    choose(lambda size: largest(size, in_backward))


def search_for_a_workspace():
    choose(try_workspaces)


def search_leaves_room_for_a_library():
    strand_a_segment()
    print(largest(7 * GIB), torch.extension_take(c_size_t(64 * MIB)) & 1)


def search_beside_cycles():
    import_torch()
    gc.disable()
    drop_in_a_cycle(counted(5 * GIB))
    print(largest(5 * GIB), allocated())


def handler_gives_up():
    strand_a_segment()
    try:
        Tensor(7 * GIB)
    except RuntimeError:
        sys.exit(3)


def survivor_on_a_native_thread():
    strand_a_segment()
    in_backward(7 * GIB)
    assert host_bytes() and expands()


def settings_made_at_run_time():
    strand_a_segment()
    torch.allocator_set(b"max_split_size_mb:8000")
    largest(7 * GIB, lambda size: Tensor(size).drop())
    Tensor(7 * GIB)
    assert host_bytes() and max_split() == 8000 * MIB and not expands()


def errors_beside_many_objects():
    """Prints how often the objects were searched after errors with a handler, and then without."""
    import_torch()
    _kept, _records = counted(7 * GIB), [[number] for number in range(300_000)]
    searches, get_objects = [], gc.get_objects
    gc.set_threshold(1 << 30)
    gc.get_objects = lambda: searches.append(1) or get_objects()
    gc.callbacks.append(lambda *_: searches.append(1))
    for _ in range(3):
        largest(2 * GIB, counted)
    print(len(searches))
    assert not any(take(2 * GIB) for _ in range(3))
    print(len(searches))


def extension_beside_a_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    kept = Tensor(GIB, 5)
    Tensor(6 * GIB).drop()
    if not take_with_the_gil(5 * GIB):
        raise Refused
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
except Refused:
    print("refused")
