"""Whether the Python functions that wait on a call are ready for an out-of-memory error from it.

A part of script.py. It reads bytecode and dictionaries, and so runs none of the program's code.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dis import Instruction
    from types import CodeType
    from typing import Any

    from script import Frame, is_users, keep_waiting, list_stacks, loaded

# As in framework.h.
READINESS_UNKNOWN = 0
READINESS_NONE = 1
READINESS_READY = 2

# These give an error to someone whose handler is on no stack of this process.
FORWARDERS = {
    ("concurrent.futures.thread", "run"),
    ("concurrent.futures.process", "_process_worker"),
    ("multiprocessing.pool", "worker"),
    ("anyio._backends._asyncio", "run"),
    ("tenacity", "__call__"),
}
GLOBALS, ATTRIBUTES = ("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "LOAD_METHOD")
MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "JUMP_IF_NOT_EXC_MATCH")
# The starts of the names of instructions: that raise or return, that the next one never follows,
# and that no expression has.
EXITS = ("RERAISE", "RAISE_", "RETURN_", "END_FINALLY")
DEAD_ENDS = (*EXITS, "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
STATEMENTS = (*EXITS, "POP_", "STORE_", "DELETE_", "JUMP", "WITH_")
# Anything longer is prose.
MESSAGE_MAX = 60

Module, Function = type(sys), type(lambda: None)
verdicts: "dict[tuple[CodeType, int, bool], int]" = {}


def names_memory(name: str) -> bool:
    words = name.lower().split("_")
    return "OOM" in name or "oom" in words or "ooms" in words or "outofmemory" in "".join(words)


def is_about_memory(value: "Any") -> bool:
    """For a constant or a global: a message, the class of the error, or code that has either."""
    kind = type(value)
    if kind is str:
        text = value.lower().replace(" ", "").replace("_", "") if len(value) <= MESSAGE_MAX else ""
        return "outofmemory" in text or "allocfailed" in text
    if kind in (tuple, list, set, frozenset):
        return len(value) <= MESSAGE_MAX and any(map(is_about_memory, parts_of(value)))
    if kind is type(names_memory.__code__):
        is_expression = value.co_name.startswith("<")
        return is_expression and has_words(value)
    return kind is type and "OutOfMemory" in value.__name__


def parts_of(collection: "Any") -> "list[Any]":
    return [part for part in tuple(collection) if type(part) in (str, type)]


def has_words(code: "CodeType") -> bool:
    return any(map(names_memory, code.co_names)) or any(map(is_about_memory, code.co_consts))


def member(owner: "Any", name: str) -> "Any":
    """Unlike getattr, it calls nothing. None if there is no such member."""
    if issubclass(type(owner), Module):
        return vars(Module)["__dict__"].__get__(owner).get(name)
    kind = owner if issubclass(type(owner), type) else type(owner)
    for base in vars(type)["__mro__"].__get__(kind):
        members = vars(type)["__dict__"].__get__(base)
        if name in members:
            return members[name]
    return None


def is_helper(value: "Any") -> bool:
    """A function or a context manager whose own code is about running out of memory."""
    if type(value) is not Function:
        value = value.__func__ if type(value) in (staticmethod, classmethod) else value
        value = value if type(value) is Function else member(value, "__exit__")
    inner = vars(value).get("__wrapped__") if type(value) is Function else None
    return any(type(each) is Function and has_words(each.__code__) for each in (value, inner))


def operands(steps: "list[Instruction]", space: "dict[str, Any]") -> "list[Any]":
    """The values of the dotted names that they load. None stands for one that is local."""
    values: list[Any] = []
    is_dotted = False
    for step in steps:
        if step.opname in GLOBALS:
            values.append(space.get(step.argval, member(loaded("builtins"), step.argval)))
        elif step.opname in ATTRIBUTES and is_dotted:
            values[-1] = member(values[-1], step.argval)
        elif "LOAD_" in step.opname or "CALL" in step.opname:
            values.append(None)
        elif step.opname != "EXTENDED_ARG":
            is_dotted = False
            continue
        is_dotted = bool(values)
    return values


def methods(names: "set[str]", space: "dict[str, Any]") -> "list[Any]":
    """What `self.name` could be."""
    classes = [value for value in list(space.values()) if issubclass(type(value), type)]
    own = [kind for kind in classes if member(kind, "__module__") == space.get("__name__")]
    return [member(kind, name) for kind in own for name in names]


def handlers_around(code: "CodeType", steps: "list[Instruction]", offset: int) -> "list[int]":
    """The offsets of their first instructions."""
    entries = getattr(loaded("dis").Bytecode(code), "exception_entries", None)
    if entries is None:  # before Python 3.11
        setups = [step for step in steps if step.opname.startswith("SETUP_") and step.argval]
        return [step.argval for step in setups if step.offset < offset < step.argval]
    found: list[int] = []
    while True:
        targets = [entry.target for entry in entries if entry.start <= offset < entry.end]
        if not targets or targets[0] in found:
            starts = {step.offset for step in steps if step.opname == "PUSH_EXC_INFO"}
            return [target for target in found if target in starts]
        offset = targets[0]
        found.append(offset)


def clauses(steps: "list[Instruction]", offset: int) -> "list[list[Instruction]]":
    """A handler's `except` clauses, as the instructions that name their classes."""
    skipped = ("PUSH_EXC_INFO", "DUP_TOP", "NOP", "NOT_TAKEN", "EXTENDED_ARG")
    rest = [step for step in steps if step.offset >= offset and step.opname not in skipped]
    if rest[0].opname == "POP_TOP":  # a bare `except:`
        return [[]]
    for index, step in enumerate(rest):
        if step.opname in MATCHES or step.argval == "exception match":
            jumps = (later for later in rest[index:] if "JUMP" in later.opname)
            return [rest[:index], *clauses(steps, next(jumps).argval)]
        if step.opname.startswith(STATEMENTS):
            break
    return []


def leads_to(steps: "list[Instruction]", start: int, goal: int) -> bool:
    """Whether the instruction that spans `goal` can follow the one at `start`, with no error."""
    places = {step.offset: index for index, step in enumerate(steps)}
    last = max(index for offset, index in places.items() if offset <= goal)
    seen, pending = set(), [places[start]]
    while pending:
        index = pending.pop()
        if index in seen or index == len(steps):
            continue
        seen.add(index)
        name = steps[index].opname
        if "JUMP" in name or name == "FOR_ITER":
            pending.append(places[steps[index].argval])
        if not name.startswith(DEAD_ENDS):
            pending.append(index + 1)
    return last in seen


def judge_frame(frame: "Frame", runs_a_script: bool) -> int:
    code, offset, space = frame
    if (space.get("__name__"), code.co_name) in FORWARDERS:
        return READINESS_UNKNOWN
    steps = list(loaded("dis").get_instructions(code))
    names = {step.argval for step in steps if step.opname in GLOBALS + ATTRIBUTES}
    values = operands(steps, space)
    # A module loads the names of what it imports, and its docstring.
    used = [step for step, after in zip(steps, steps[1:]) if after.opname != "IMPORT_NAME"]
    constants = [step.argval for step in used if step.opname == "LOAD_CONST"]
    constants = [value for value in constants if value is not space.get("__doc__")]
    if any("OutOfMemory" in name for name in names) or any(map(is_about_memory, constants)):
        return READINESS_READY

    verdict = READINESS_NONE
    for handler in handlers_around(code, steps, offset):
        if any(map(names_memory, names)) or any(map(is_about_memory, values)):
            return READINESS_READY
        if any(map(is_helper, values + methods(names, space))):
            return READINESS_READY
        for clause in clauses(steps, handler):
            caught = operands(clause, space) or [BaseException]
            caught += [part for value in caught if type(value) is tuple for part in value]
            if any(kind is RuntimeError or kind is MemoryError for kind in caught):
                return READINESS_READY
            # A catch-all counts only where the user's own loop goes on to make the call again.
            is_catch_all = any(kind is Exception or kind is BaseException for kind in caught)
            is_own = not runs_a_script and is_users(code.co_filename)
            may_retry = is_catch_all and is_own and leads_to(steps, handler, offset)
            if may_retry or any(kind is None for kind in caught):
                verdict = READINESS_UNKNOWN
    return verdict


def readiness(thread: int) -> int:
    """Of that thread's functions or, for 0, of every thread's."""
    # Without a GIL, another thread's frames may change while they are read.
    if not loaded("dis") or not getattr(sys, "_is_gil_enabled", lambda: True)():
        return READINESS_UNKNOWN
    found = set()
    for owner, stack in list_stacks().items():
        runs_a_script = False
        for frame in stack if thread in (0, owner) else ():
            if frame[2] is globals():
                break
            key = frame[0], frame[1], runs_a_script
            if key not in verdicts:
                verdicts[key] = judge_frame(frame, runs_a_script)
                keep_waiting()
            found.add(verdicts[key])
            runs_a_script |= frame[0].co_name == "<module>"
    if READINESS_READY in found:
        return READINESS_READY
    return READINESS_NONE if found == {READINESS_NONE} else READINESS_UNKNOWN
