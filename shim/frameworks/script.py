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

    def tell_holder(device: int, at_failure: bool, text: bytes, size: int, count: int) -> None:
        """From python.c: one row of a list of holders."""


# As in python.h.
SEEN_CUPY_WITHOUT_POOL = 1
SEEN_NUMBA = 2
SEEN_NUMBA_ALLOCATOR = 4
TORCH_GIVES_UP = 1
TORCH_UNLOCKS = 2
# As in callers.h.
FRAMEWORK_TORCH = 1
FRAMEWORK_CUPY = 2
FRAMEWORK_JAX = 4

UNLOCK = "release_lock_on_cudamalloc:True"
# The context managers that send PyTorch's allocations to a private pool.
POOL_MANAGERS = {
    "torch.cuda.memory": "use_mem_pool",
    "torch._inductor.cudagraph_trees": "_use_cuda_memory_pool_manager",
}
NUMBA_DRIVERS = (
    "numba.cuda.cudadrv.driver",
    "numba_cuda_mlir.numba_cuda.cudadrv.driver",
)

# One for each helper that is in `call`, which holds it.
busy: "set[_thread.LockType]" = set()
# Not empty once the interpreter is about to finalise.
closed: "list[bool]" = []
# The settings that PyTorch last got from here.
applied: "list[str]" = []
# The threads whose retry UNLOCK is on for.
unlocked_for: "set[int]" = set()
# By device: the most that its tensors were seen to hold, and when a failure's were last listed.
peaks: "dict[int, int]" = {}
listed: "dict[int, float]" = {}


def loaded(name: str) -> "Any":
    return sys.modules.get(name)


def release(package: str) -> "tuple[int, ...]":
    """The first two numbers of its version, or none."""
    parts = str(getattr(loaded(package), "__version__", "")).split(".")[:2]
    return tuple(map(int, parts)) if all(map(str.isdigit, parts)) else ()


def torch_is_known() -> bool:
    return (2, 2) <= release("torch") < (3, 0)


def torch_settings() -> "list[str]":
    getter = getattr(loaded("torch._C"), "_accelerator_getAllocatorSettings", None)
    variables = loaded("os").environ
    text = variables.get("PYTORCH_CUDA_ALLOC_CONF", variables.get("PYTORCH_ALLOC_CONF", ""))
    text = (getter() if getter else ",".join(applied)) or text
    return [part for part in text.replace(" ", "").split(",") if part]


def set_torch_settings(*settings: str) -> None:
    """Each call resets most of the settings that it does not name."""
    setter = getattr(loaded("torch._C"), "_accelerator_setAllocatorSettings", None)
    (setter or loaded("torch.cuda.memory")._set_allocator_settings)(",".join(settings))
    applied[:] = settings


def in_private_pool() -> bool:
    """On any thread, as PyTorch sees it. An open `with` is a suspended generator, on no stack."""
    for module, name in POOL_MANAGERS.items():
        function = getattr(getattr(loaded(module), name, None), "__wrapped__", None)
        # The search is slow. Without a generator, only the function and this call hold the code.
        if function is None or sys.getrefcount(function.__code__) <= 2:
            continue
        holders = loaded("gc").get_referrers(function.__code__)
        if any(getattr(holder, "gi_frame", None) for holder in holders):
            return True
    return False


def prepare_torch(thread: int) -> int:
    """At a first try; unlocks the retry unless `thread` is 0. Returns TORCH_ flags."""
    if not torch_is_known():
        return 0
    if in_private_pool():
        return TORCH_GIVES_UP if release("torch") < (2, 13) else 0
    if thread and not any(part.startswith("release_lock_on_") for part in torch_settings()):
        set_torch_settings(*torch_settings(), UNLOCK)
        unlocked_for.add(thread)
    elif thread and unlocked_for:
        unlocked_for.add(thread)
    return TORCH_UNLOCKS if UNLOCK in torch_settings() else 0


def relock_torch(thread: int) -> bool:
    is_last = unlocked_for == {thread}
    unlocked_for.discard(thread)
    if is_last:
        others = [part for part in torch_settings() if part != UNLOCK]
        set_torch_settings(*others, UNLOCK.replace("True", "False"))
        set_torch_settings(*others)
    return is_last


def tensors_among(objects: "list[Any]", device: int) -> "list[Any]":
    """A subclass may run the program's code."""
    plain, parameter = loaded("torch").Tensor, loaded("torch.nn").Parameter
    tensors = [item for item in objects if type(item) is plain or type(item) is parameter]
    return [tensor for tensor in tensors if tensor.get_device() == device]


def storage_sizes(tensors: "list[Any]") -> "dict[int, int]":
    sizes = {}
    for tensor in tensors:
        try:
            storage = tensor.untyped_storage()
        except RuntimeError:  # a sparse tensor has none
            continue
        sizes[storage._cdata] = storage.nbytes()
    return sizes


def dead_bases(views: "list[Any]", garbage: "list[Any]") -> "set[int]":
    """The ids of those that nothing else holds. A view hides its base from the collector."""
    bases = {id(view._base): view._base for view in views if view._base is not None}
    # `bases` and the call hold one each. From 2.10 on, so do all of its views together.
    expected = dict.fromkeys(bases, 3 if release("torch") >= (2, 10) else 2)
    for key in map(id, loaded("gc").get_referents(*garbage) if bases else ()):
        if key in expected:
            expected[key] += 1
    return {key for key in bases if sys.getrefcount(bases[key]) <= expected[key]}


def garbage_in_torch(device: int) -> int:
    """In MiB: the tensors that a collection would free. They are left for the next one."""
    if not torch_is_known():
        return 0
    gc = loaded("gc")
    flags, start = gc.get_debug(), len(gc.garbage)
    gc.set_debug(flags | gc.DEBUG_SAVEALL)
    try:
        gc.collect()
    finally:
        gc.set_debug(flags)
    garbage = gc.garbage[start:]
    if flags & gc.DEBUG_SAVEALL:
        return 0
    del gc.garbage[start:]
    tensors = tensors_among(garbage, device)
    if not tensors:
        return 0
    dead = dead_bases(tensors, garbage) | set(map(id, tensors))
    live = [item for item in tensors_among(gc.get_objects(), device) if id(item) not in dead]
    shared = storage_sizes(live)
    return sum(size for key, size in storage_sizes(tensors).items() if key not in shared) >> 20


def collect_torch(device: int) -> bool:
    loaded("gc").collect()
    return empty_torch(device)


def expand_torch(_unused: int) -> bool:
    # These two guard against the setting by its variable, and would not see ours.
    if not torch_is_known() or loaded("vllm") or loaded("sglang") or in_private_pool():
        return False
    if torch_settings() != ([UNLOCK] if unlocked_for else []):
        return False
    set_torch_settings(*torch_settings(), "expandable_segments:True")
    return True


def empty_torch(_device: int) -> bool:
    cuda = loaded("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return False
    cuda.empty_cache()
    return True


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
    frame = sys._current_frames().get(thread) if numba_drivers() else None
    for _ in range(3):  # Numba's allocator is two calls above its driver wrapper
        module = frame.f_globals.get("__name__", "") if frame else ""
        if frame is None or not module.startswith(("numba.", "numba_cuda_mlir.")):
            break
        seen |= SEEN_NUMBA
        if frame.f_code.co_name == "_attempt_allocation":
            seen |= SEEN_NUMBA_ALLOCATOR
        frame = frame.f_back
    if cupy and not isinstance(current_pool(cupy), cupy.cuda.MemoryPool):
        seen |= SEEN_CUPY_WITHOUT_POOL
    return seen


def held_by_traceback(device: int) -> int:
    """In MiB: the tensors in the variables of the last error's frames. It takes no lock."""
    torch, referents = loaded("torch"), loaded("gc").get_referents
    entry, sizes = getattr(sys, "last_traceback", None), {}
    while entry:
        for variable in referents(entry.tb_frame):
            is_container = type(variable) in (list, tuple, dict)
            if variable is entry.tb_frame.f_globals:
                continue
            for item in referents(variable) if is_container else [variable]:
                # A subclass may be a parameter, which its model holds, or run the program's code.
                if type(item) is torch.Tensor and item.get_device() == device:
                    sizes[id(item)] = item.numel() * item.element_size()
        entry = entry.tb_next
    return int(sum(sizes.values())) >> 20


def is_users(path: str) -> bool:
    library = loaded("os").path.dirname(loaded("os").__file__)
    return "-packages/" not in path and not path.startswith((library + "/", "<frozen"))


def place(path: str, line: int) -> str:
    folder = loaded("os").getcwd() + "/"
    short = path[len(folder) :] if path.startswith(folder) else path
    return f"{short[-120:]}:{line}"


def torch_holders(device: int) -> "list[tuple[str, list[int]]]":
    """The sizes of the live tensors by the innermost line of the user's own, largest sum first."""
    stacks: dict[tuple[str, int], list[int]] = {}
    owns: dict[str, bool] = {}
    for segment in loaded("torch.cuda.memory")._snapshot()["segments"]:
        for block in segment["blocks"] if segment["device"] == device else ():
            if block["state"] != "active_allocated":
                continue
            frames = [(frame["filename"], frame["line"]) for frame in block.get("frames", ())]
            owns.update((path, is_users(path)) for path, _ in frames if path not in owns)
            own = [frame for frame in frames if owns[frame[0]]]
            stacks.setdefault((own or frames or [("", 0)])[0], []).append(block["size"])
    unknown = "no Python line (backward, or the very first tensors)"
    rows = [(place(*key) if key[0] else unknown, sizes) for key, sizes in stacks.items()]
    return sorted(rows, key=lambda row: -sum(row[1]))


def appending_line(path: str, name: str) -> str:
    try:
        with open(path, errors="replace") as source:
            lines = source.readlines()
    except OSError:
        lines = getattr(loaded("linecache"), "cache", {}).get(path, (0, 0, []))[2]
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith((f"{name}.append(", f"{name} +=")):
            return f", appended at {place(path, number)}"
    return ""


def graph_keeper() -> str:
    """Words on the longest list, among the user's variables, of tensors that have a graph."""
    tensor, longest, words = loaded("torch").Tensor, 3, ""
    frames = [sys._getframe().f_back]
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        frames = list(sys._current_frames().values())
    for innermost in frames:
        frame = innermost
        while frame:
            path = frame.f_code.co_filename
            is_own = frame.f_globals is not globals() and is_users(path)
            for name, value in (
                list({**frame.f_globals, **frame.f_locals}.items()) if is_own else ()
            ):
                if type(value) is not list or len(value) <= longest:
                    continue
                count = sum(type(item) is tensor and item.grad_fn is not None for item in value)
                if count > longest:
                    longest = count
                    words = f"the list `{name}`{appending_line(path, name)}, keeps {count} tensors"
            frame = frame.f_back
    return words and words + " and their graphs; store .item() or .detach() instead"


def tell_holders(device: int, at_failure: bool) -> None:
    rows = torch_holders(device)
    total = sum(sum(sizes) for _, sizes in rows)
    if not at_failure and total <= peaks[device]:
        return
    peaks[device] = max(total, peaks.get(device, 0))
    keeper = graph_keeper() if at_failure else ""
    for where, sizes in rows[:5]:
        tell_holder(device, at_failure, where.encode(errors="replace"), sum(sizes), len(sizes))
    tell_holder(device, at_failure, keeper.encode(errors="replace"), 0, 0)


def list_at_failure(device: int) -> bool:
    """PyTorch calls its observers with its lock released. A search for a size fails often."""
    now = loaded("time").monotonic()
    if device not in listed or now >= listed[device] + 30:
        listed[device] = now
        tell_holders(device, True)
    return True


def follow_torch(device: int) -> bool:
    """On the main thread, after PyTorch's first tensor and after each new peak."""
    if not torch_is_known():
        return False
    is_first = not peaks
    peaks.setdefault(device, 0)
    if is_first:
        native = loaded("torch._C")
        native._cuda_attach_out_of_memory_observer(lambda at, *_: call("list_at_failure", at))
        if not getattr(native, "_cuda_isHistoryEnabled", bool)():
            record = loaded("torch.cuda.memory")._record_memory_history
            record("state", context="state", stacks="python", max_entries=1)
    tell_holders(device, False)
    return True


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


def call(name: str, argument: int) -> "int | str":
    """Returns the function's number, or the text of what it raised."""
    lock = _thread.allocate_lock()
    with lock:
        busy.add(lock)
        try:
            return 0 if closed else int(globals()[name](argument))
        except BaseException as error:
            # On the main thread, this comes from one of the program's signal handlers.
            if name == "follow_torch" and not isinstance(error, Exception):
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
loaded("posix").register_at_fork(after_in_child=end_pauses)
loaded("posix").register_at_fork(after_in_child=busy.clear)
if loaded("atexit"):
    loaded("atexit").register(let_helpers_finish)
