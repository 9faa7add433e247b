"""What gpushim knows of PyTorch's Python interface. A part of script.py."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from script import call, is_users, list_garbage, list_stacks, loaded, release, tell_holder

# As in framework.h.
GARBAGE_UNBOUNDED = 1 << 30

# The context managers that send PyTorch's allocations to a private pool.
POOL_MANAGERS = {
    "torch.cuda.memory": "use_mem_pool",
    "torch._inductor.cudagraph_trees": "_use_cuda_memory_pool_manager",
}

# Not empty once expand_torch has made its choice.
has_chosen: "list[bool]" = []
# By device: the most that its tensors were seen to hold, and when a failure's were last listed.
peaks: "dict[int, int]" = {}
listed: "dict[int, float]" = {}


def torch_is_known() -> bool:
    return (2, 2) <= release("torch") < (3, 0)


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


def torch_gives_up(_unused: int) -> bool:
    """Whether it makes no second try."""
    return torch_is_known() and release("torch") < (2, 13) and in_private_pool()


def torch_settings() -> "str | None":
    """What it was last given, by a variable or at run time. None if this release does not say."""
    getter = getattr(loaded("torch._C"), "_accelerator_getAllocatorSettings", None)
    if getter:
        return str(getter())
    settings = loaded("torch.cuda.memory")._snapshot().get("allocator_settings", {})
    texts = [value for name, value in settings.items() if name.endswith("ALLOC_CONF")]
    return "".join(texts) if texts else None


def expand_torch(_unused: int) -> bool:
    """On the main thread. PyTorch resets the settings that a call omits, so there must be none."""
    # These two guard against the setting by its variable, and would not see ours.
    if has_chosen or not torch_is_known() or loaded("vllm") or loaded("sglang"):
        return False
    if in_private_pool():
        return False
    has_chosen.append(True)
    variables = loaded("os").environ
    is_set = variables.get("PYTORCH_CUDA_ALLOC_CONF") or variables.get("PYTORCH_ALLOC_CONF")
    if is_set or torch_settings() != "":
        return False
    setter = getattr(loaded("torch._C"), "_accelerator_setAllocatorSettings", None)
    (setter or loaded("torch.cuda.memory")._set_allocator_settings)("expandable_segments:True")
    return True


def accelerate_is_planning(thread: int) -> bool:
    """Whether that thread asks for the free memory in order to make a device map."""
    if not loaded("accelerate"):
        return False
    callers = list_stacks().get(thread, [])[:3]
    return any(
        code.co_name == "get_max_memory" and space.get("__name__", "").startswith("accelerate.")
        for code, _, space in callers
    )


def empty_torch(_device: int) -> bool:
    cuda = loaded("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return False
    cuda.empty_cache()
    return True


def releasable_in_torch(device: int) -> int:
    """The MiB that empty_torch would free: whole segments, and whole pages of expandable ones."""
    cuda, total = loaded("torch.cuda"), 0
    if cuda is None or not cuda.is_initialized() or not torch_is_known():
        return 0
    for segment in cuda.memory_snapshot():
        if segment["device"] != device or any(segment.get("segment_pool_id", ())):
            continue
        page, start = segment["total_size"], 0
        if segment.get("is_expandable"):
            page = (2 if segment["segment_type"] == "small" else 20) << 20
        for block in segment["blocks"]:
            end = start + block["size"]
            if block["state"] == "inactive":
                total += max(end // page - (start + page - 1) // page, 0) * page
            start = end
    return total >> 20


def tensors_among(objects: "list[Any]", device: int) -> "list[Any]":
    """A subclass may run the program's code."""
    plain, parameter = loaded("torch").Tensor, loaded("torch.nn").Parameter
    tensors = [item for item in objects if type(item) is plain or type(item) is parameter]
    return [tensor for tensor in tensors if tensor.get_device() == device]


def dead_bases(views: "list[Any]", garbage: "list[Any]") -> "list[Any]":
    """Those that nothing else holds. A view hides its base from the collector."""
    bases = {id(view._base): view._base for view in views if view._base is not None}
    # `bases` and the call hold one each. From 2.10 on, so do all of its views together.
    expected = dict.fromkeys(bases, 3 if release("torch") >= (2, 10) else 2)
    for key in map(id, loaded("gc").get_referents(*garbage) if bases else ()):
        if key in expected:
            expected[key] += 1
    return [bases[key] for key in bases if sys.getrefcount(bases[key]) <= expected[key]]


def bytes_held_only_by(tensors: "list[Any]") -> int:
    users: dict[int, list[Any]] = {}
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        try:
            storage = tensor.untyped_storage()
        except RuntimeError:  # a sparse tensor has none
            continue
        users.setdefault(storage._cdata, []).append(storage)
    # Each Python object for a storage is a user too.
    count = loaded("torch._C")._storage_Use_Count
    own = (each for key, each in users.items() if count(key) <= len(each) + len(set(map(id, each))))
    return sum(storages[0].nbytes() for storages in own)


def garbage_in_torch(request: int) -> int:
    """In MiB: the tensors that a collection would free."""
    may_guess, device = divmod(request, 256)
    garbage = list_garbage(loaded("gc")) if torch_is_known() else []
    tensors = tensors_among(garbage, device) if garbage else []
    # What an autograd graph has saved cannot be read without running the program's hooks.
    if may_guess and not all(tensor.is_leaf for tensor in tensors):
        return GARBAGE_UNBOUNDED
    return bytes_held_only_by(tensors + dead_bases(tensors, garbage)) >> 20 if tensors else 0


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
