"""What gpushim knows of the frameworks' Python interfaces. python.c runs it in the program.

The build appends handlers.py and torch/torch_script.py, so the three share their globals.

It runs on Python 3.8, creates no context and loads no module: not even typing or __future__, so
annotations that need them are quoted.
"""

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    Frame = tuple[CodeType, int, dict[str, Any]]  # with its instruction's offset, and its globals

    def end_stops() -> None:
        """From natives.c: undoes its stops of the garbage collector."""

    def keep_waiting() -> None:
        """From natives.c: starts the requester's deadline anew."""

    def list_garbage(gc: Any) -> "list[Any]":
        """From heap.c: the objects that a collection would free. No finaliser runs."""

    def list_stacks() -> "dict[int, list[Frame]]":
        """From natives.c: each thread's frames, innermost first."""

    def tell_holder(device: int, at_failure: bool, text: bytes, size: int, count: int) -> None:
        """From natives.c: one row of a list of holders."""


# As in python.h.
SEEN_CUPY_WITHOUT_POOL = 1
SEEN_NUMBA = 2
SEEN_NUMBA_ALLOCATOR = 4
# As in callers.h.
FRAMEWORK_TORCH = 1
FRAMEWORK_CUPY = 2
FRAMEWORK_JAX = 4

NUMBA_DRIVERS = (
    "numba.cuda.cudadrv.driver",
    "numba_cuda_mlir.numba_cuda.cudadrv.driver",
)

# One for each helper that is in `call`, which holds it.
busy: "set[_thread.LockType]" = set()
# Not empty once the interpreter is about to finalise.
closed: "list[bool]" = []


def loaded(name: str) -> "Any":
    return sys.modules.get(name)


def release(package: str) -> "tuple[int, ...]":
    """The first two numbers of its version, or none."""
    parts = str(getattr(loaded(package), "__version__", "")).split(".")[:2]
    return tuple(map(int, parts)) if all(map(str.isdigit, parts)) else ()


def current_pool(cupy: "Any") -> "Any":
    return getattr(cupy.cuda.get_allocator(), "__self__", None)


def cupy_is_known(_unused: int = 0) -> bool:
    return (12, 0) <= release("cupy") < (15, 0)


def unused_in_cupy(request: int) -> int:
    """In MiB. The device is the requester's, so it has a context."""
    asked, device = divmod(request, 256)
    cupy = loaded("cupy")
    if not cupy_is_known():
        return 0
    cupy.cuda.runtime.setDevice(device)
    # From 14 on, the pool counts the block that it is asking for as free.
    unused = int(current_pool(cupy).free_bytes()) - (asked if release("cupy") >= (14, 0) else 0)
    return max(unused, 0) >> 20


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


def releasable_in_cupy(device: int) -> int:
    """Its pool does not say which of its free blocks are whole. So it is emptied, and has none."""
    if cupy_is_known():
        loaded("cupy").cuda.runtime.setDevice(device)
        empty_cupy(device)
    return 0


def numba_drivers() -> "list[Any]":
    return [module for module in map(loaded, NUMBA_DRIVERS) if module]


def empty_numba(device: int) -> bool:
    return sum(empty_numba_driver(module, device) for module in numba_drivers()) > 0


def empty_numba_driver(module: "Any", device: int) -> bool:
    # A missing attribute of Numba's driver or device is looked up in CUDA, hence vars.
    card = vars(module.driver)["devices"].get(device)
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
    stack = list_stacks().get(thread, []) if numba_drivers() else []
    for code, _, space in stack[:3]:  # Numba's allocator is two calls above its driver wrapper
        if not space.get("__name__", "").startswith(("numba.", "numba_cuda_mlir.")):
            break
        seen |= SEEN_NUMBA
        if code.co_name == "_attempt_allocation":
            seen |= SEEN_NUMBA_ALLOCATOR
    if cupy and not isinstance(current_pool(cupy), cupy.cuda.MemoryPool):
        seen |= SEEN_CUPY_WITHOUT_POOL
    return seen


def is_users(path: str) -> bool:
    library = loaded("os").path.dirname(loaded("os").__file__)
    return "-packages/" not in path and not path.startswith((library + "/", "<frozen"))


def size_asked(text: str) -> int:
    """From "allocate 1.50GiB" or "allocating 1,024 bytes". Each of the frameworks imports re."""
    pattern = r"allocat(?:e|ing) (?:request for )?(\d[\d,]*(?:\.\d+)?) ?(?:bytes|B|([KMGT])iB)"
    found = loaded("re") and loaded("re").search(pattern, text)
    if not found:
        return 0
    return int(float(found[1].replace(",", "")) * 1024 ** " KMGT".index(found[2] or " "))


def who_refused() -> "tuple[int, int]":
    """The framework whose own setting raised the error that ended the program, or 0; and bytes."""
    error = getattr(sys, "last_value", None)
    text = str(error)
    if type(error).__name__ == "OutOfMemoryError":
        if " allowed; " in text:
            return FRAMEWORK_TORCH, size_asked(text)
        if "limit set to" in text:
            return FRAMEWORK_CUPY, size_asked(text)
    is_jax = loaded("jax") and "RESOURCE_EXHAUSTED" in text and "out of memory" in text.lower()
    return FRAMEWORK_JAX if is_jax else 0, size_asked(text)


def is_running(_unused: int) -> bool:
    """False once the main thread has ended, which is before any exit handler runs."""
    return not getattr(loaded("threading"), "_SHUTTING_DOWN", False)


def is_from_a_signal(error: BaseException) -> bool:
    """On the main thread, the program's signal handlers can run amid a function of ours."""
    signals = loaded("_signal")
    handlers = [signals.getsignal(number) for number in range(1, signals.NSIG)] if signals else []
    codes = [getattr(handler, "__code__", None) for handler in handlers]
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code not in codes:
        entry = entry.tb_next
    return entry is not None or not isinstance(error, Exception)


def call(name: str, argument: int, on_main_thread: bool = False) -> "int | str":
    """Returns the function's number, or the text of what it raised."""
    lock = _thread.allocate_lock()
    with lock:
        busy.add(lock)
        try:
            return 0 if closed else int(globals()[name](argument))
        except BaseException as error:
            if on_main_thread and is_from_a_signal(error):
                raise
            return repr(error)
        finally:
            busy.discard(lock)


def let_helpers_finish() -> None:
    """An out-of-memory error often ends the program just as a late helper gets going.

    Finalising would unwind that thread through a destructor of PyTorch's, which aborts the process.
    """
    closed.append(True)
    for lock in list(busy):
        if lock.acquire(timeout=2):
            lock.release()


# A child has none of the helpers.
loaded("posix").register_at_fork(after_in_child=end_stops)
loaded("posix").register_at_fork(after_in_child=busy.clear)
if loaded("atexit"):
    loaded("atexit").register(let_helpers_finish)
