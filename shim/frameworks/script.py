"""All that gpushim knows of the frameworks' Python interfaces. python.c runs it in the program.

It runs on Python 3.8, creates no context and loads no module: not even typing or __future__, so
annotations that need them are quoted.
"""

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    def end_pauses() -> None:
        """From python.c: undoes its pauses of the garbage collector."""


# As in python.h.
SEEN_CUPY_WITHOUT_POOL = 1
SEEN_NUMBA = 2
SEEN_NUMBA_ALLOCATOR = 4

# One for each helper that is in `call`, which holds it.
busy: "set[_thread.LockType]" = set()


def loaded(name: str) -> "Any":
    return sys.modules.get(name)


def empty_torch(_device: int) -> bool:
    cuda = loaded("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return False
    cuda.empty_cache()
    return True


def current_pool(cupy: "Any") -> "Any":
    return getattr(cupy.cuda.get_allocator(), "__self__", None)


def empty_cupy(device: int) -> bool:
    cupy = loaded("cupy")
    # A pool works on the current device. Choosing another could create a context.
    if cupy is None or cupy.cuda.runtime.getDevice() != device:
        return False
    default, current = cupy.get_default_memory_pool(), current_pool(cupy)
    default.free_all_blocks()
    if current is not default and hasattr(current, "free_all_blocks"):
        current.free_all_blocks()
    return True


def empty_numba(device: int) -> bool:
    module = loaded("numba.cuda.cudadrv.driver")
    # A missing attribute of Numba's driver or device is looked up in CUDA, hence vars.
    card = vars(module.driver)["devices"].get(device) if module else None
    context = None if card is None else vars(card).get("primary_context")
    pending = getattr(getattr(context, "memory_manager", None), "deallocations", None)
    if not pending:
        return False
    pending.clear()
    return True


def inspect(thread: int) -> int:
    """Returns the thread's SEEN_ flags."""
    seen, cupy = 0, loaded("cupy")
    # Without a GIL, listing the frames of running threads is unsafe, so only Numba's users do.
    frame = sys._current_frames().get(thread) if loaded("numba.cuda.cudadrv.driver") else None
    for _ in range(3):  # Numba's allocator is two calls above its driver wrapper
        if frame is None or not frame.f_globals.get("__name__", "").startswith("numba."):
            break
        seen |= SEEN_NUMBA
        if frame.f_code.co_name == "_attempt_allocation":
            seen |= SEEN_NUMBA_ALLOCATOR
        frame = frame.f_back
    if cupy and not isinstance(current_pool(cupy), cupy.cuda.MemoryPool):
        seen |= SEEN_CUPY_WITHOUT_POOL
    return seen


def call(name: str, argument: int) -> "int | str":
    """Returns the function's number, or the text of what it raised."""
    lock = _thread.allocate_lock()
    with lock:
        busy.add(lock)
        try:
            return int(globals()[name](argument))
        except BaseException as error:  # noqa: BLE001 (even SystemExit must not reach the program)
            return repr(error)
        finally:
            busy.discard(lock)


def let_helpers_finish() -> None:
    """An out-of-memory error often ends the program just as a late helper gets going.

    Finalising would unwind that thread through a destructor of PyTorch's, which aborts the process.
    """
    for lock in list(busy):
        if lock.acquire(timeout=2):
            lock.release()


# A child has none of the helpers.
loaded("posix").register_at_fork(after_in_child=end_pauses)
loaded("posix").register_at_fork(after_in_child=busy.clear)
if loaded("atexit"):
    loaded("atexit").register(let_helpers_finish)
