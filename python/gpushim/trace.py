"""Reads a GPUSHIM_TRACE file, as far as it goes. The format is in docs/formats.md."""

from __future__ import annotations

import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpushim.events import BrokenJson, PastLimit, check_count, check_length, read_events
from gpushim.series import Latest, Series

FORMAT = "gpushim-trace"
VERSION = 1
DEVICES_MAX = 64
LIBRARIES_MAX = 1 << 16
RECLAIMS_MAX = 500_000
"""Of steps, pauses, rescues and failures together. Each takes ten times an allocation's memory."""
NAME_MAX = 256
HOLDERS_MAX = 10
SAMPLED_LATER = (
    "moved",
    "paused_ns",
    "peak_need",
    "peak_host",
    "stalled_ns",
    "in_place_ns",
    "run_ns",
)
"""Earlier releases did not write all of these."""
SAMPLED = (
    "live",
    "pending",
    "idle",
    "held",
    "spilled",
    "peak_held",
    "peak_spilled",
    *SAMPLED_LATER,
)
PAGING = ("on_card", "away", "in_place", "to_card", "to_host", "stalled_ns", "in_place_ns", "steps")
_ZEROS = dict.fromkeys(SAMPLED_LATER, 0)


class TraceError(Exception):
    """The file cannot be drawn. The message names it."""


class Outcome(NamedTuple):
    """A rescue or a failure."""

    time: float
    size: float
    library: str
    function: str


class Step(NamedTuple):
    """One step of the reclaim ladder, or a pause, which counts what it moved as recovered."""

    time: float
    duration: float
    name: str
    recovered: float


class Diagnosis(NamedTuple):
    time: float
    text: str
    cures: list[str]


class Cost(NamedTuple):
    """What the job was told at its end."""

    text: str
    advice: str


class Holder(NamedTuple):
    where: str
    size: float
    blocks: int


class Holders(NamedTuple):
    time: float
    largest: list[Holder]


@dataclass
class Device:
    """One card's events, with the blocks in the order of time. Units are microseconds and bytes."""

    name: str = ""
    total: float = 0
    limit: float = 0
    block_times: array[float] = field(default_factory=lambda: array("d"))
    block_changes: array[float] = field(default_factory=lambda: array("d"))
    """Negative for a free."""
    block_libraries: array[int] = field(default_factory=lambda: array("H"))
    samples: Series = field(default_factory=lambda: Series(SAMPLED))
    framework: Series = field(default_factory=lambda: Series(("tensors", "cache")))
    card: Series = field(default_factory=lambda: Series(("free", "others")))
    paging: Series = field(default_factory=lambda: Latest(PAGING))
    cost: Cost | None = None
    diagnosis: Diagnosis | None = None
    """The last one."""
    holders: dict[str, Holders] = field(default_factory=dict)
    """The last for "peak" and for "failure"."""
    pauses: list[Step] = field(default_factory=list)
    rescues: list[Outcome] = field(default_factory=list)
    failures: list[Outcome] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass
class Trace:
    """What one process wrote."""

    path: Path
    pid: int
    host: str
    rank: int | None
    command: list[str]
    unix_us: float
    cap: float
    libraries: dict[str, int] = field(default_factory=dict)
    """The numbers that Device.block_libraries uses, in their order."""
    devices: defaultdict[int, Device] = field(default_factory=lambda: defaultdict(Device))
    last_time: float = 0
    end: str | None = None
    """The reason in the last event, or None if the file is cut off."""
    damaged_events: int = 0
    broken_after: int | None = None
    """How many events came before the place where the file stops being JSON."""


_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError)
_NUMBERS = frozenset((int, Decimal))


def _number(value: Any) -> float:
    if type(value) in _NUMBERS and 0 <= (number := float(value)) <= 2.0**64:
        return number
    raise ValueError("not a size or a time")


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    raise TypeError("not text")


def _name(value: object) -> str:
    return sys.intern(_text(value)[:NAME_MAX])


def _device(trace: Trace, track: Any) -> Device:
    if 1 <= track <= DEVICES_MAX and track == int(track):
        return trace.devices[int(track) - 1]
    raise ValueError("not a device")


def _read_start(path: Path, events: Iterator[Any]) -> Trace:
    try:
        event = next(events)
    except (StopIteration, BrokenJson):
        raise TraceError(
            f"{path} is not a gpushim trace: it is not JSON, or its first event is damaged"
        ) from None
    with suppress(*_DAMAGE):
        if event["format"] == "gpushim-stats":
            raise TraceError(
                f"{path} holds statistics, not a gpushim trace; GPUSHIM_TRACE names the file to draw"
            )
    with suppress(*_DAMAGE):
        args = event["args"]
        if args["format"] == FORMAT:
            if args["version"] != VERSION:
                raise TraceError(
                    f"{path} is a trace of version {args['version']!r}, "
                    f"and this gpushim reads version {VERSION}"
                )
            return Trace(
                path=path,
                pid=int(_number(args["pid"])),
                host=_text(args["host"]),
                rank=None if args["rank"] is None else int(_number(args["rank"])),
                command=[_text(word) for word in args["command"]],
                unix_us=_number(args["unix_us"]),
                cap=_number(args["cap"]),
            )
    raise TraceError(f'{path} is not a gpushim trace: it does not begin with a whole "start" event')


def _add_sample(device: Device, name: str, time: float, args: Any) -> None:
    named = {"framework": device.framework, "card": device.card, "paging": device.paging}
    series = named.get(name, device.samples)
    counters = {**_ZEROS, **args}
    series.add([time, *[_number(counters[counter]) for counter in series.names]])


def _add_diagnosis(trace: Trace, time: float, args: Any) -> None:
    diagnosis = Diagnosis(time, _text(args["text"]), [_text(cure) for cure in args["cures"]])
    device = _device(trace, args["device"] + 1)
    if not device.diagnosis or time >= device.diagnosis.time:
        device.diagnosis = diagnosis


def _add_holders(trace: Trace, time: float, args: Any) -> None:
    holders = [
        Holder(_text(holder["where"]), _number(holder["bytes"]), int(_number(holder["count"])))
        for holder in args["holders"]
    ]
    holders.sort(key=lambda holder: -holder.size)
    at, kept = args["at"], _device(trace, args["device"] + 1).holders
    if at in ("peak", "failure") and (at not in kept or time >= kept[at].time):
        kept[at] = Holders(time, holders[:HOLDERS_MAX])


def _add_event(trace: Trace, event: Any) -> bool:
    """Says whether it counts against RECLAIMS_MAX. Unknown names are a later version's."""
    name, phase, args = event["name"], event["ph"], event["args"]
    time = _number(event["ts"])
    if name in ("allocate", "free"):
        size, library = _number(args["bytes"]), _text(args["library"])[:NAME_MAX]
        device = _device(trace, event["tid"])
        number = trace.libraries.setdefault(library, len(trace.libraries))
        if number >= LIBRARIES_MAX:
            raise PastLimit(f"more than {LIBRARIES_MAX:,} libraries")
        device.block_times.append(time)
        device.block_changes.append(size if name == "allocate" else -size)
        device.block_libraries.append(number)
    elif phase == "C" and (
        name in ("framework", "card", "paging") or _text(name).startswith("GPU ")
    ):
        _add_sample(_device(trace, event["tid"]), name, time, args)
    elif phase == "X":
        size = _number(args["bytes" if name == "pause" else "recovered"])
        step = Step(time, _number(event["dur"]), _name(name), size)
        device = _device(trace, event["tid"])
        (device.pauses if name == "pause" else device.steps).append(step)
        time += step.duration
    elif name in ("rescue", "failure"):
        size = _number(args["bytes"])
        outcome = Outcome(time, size, _name(args["library"]), _name(args["function"]))
        device = _device(trace, event["tid"])
        (device.rescues if name == "rescue" else device.failures).append(outcome)
    elif name == "device":
        card = _name(args["name"]), _number(args["total"]), _number(args["limit"])
        device = _device(trace, event["tid"])
        device.name, device.total, device.limit = card
    elif name == "diagnosis":
        _add_diagnosis(trace, time, args)
    elif name == "cost":
        cost = Cost(_text(args["text"]), _text(args["advice"]))
        _device(trace, args["device"] + 1).cost = cost
    elif name == "holders":
        _add_holders(trace, time, args)
    elif name == "end":
        trace.end = _text(args["reason"])
    elif name == "start" and args["format"] == FORMAT:
        raise TraceError(f"{trace.path} holds several traces; name each process's own file instead")
    trace.last_time = max(trace.last_time, time)
    return phase == "X" or name in ("rescue", "failure")


def _add_events(trace: Trace, events: Iterator[Any]) -> None:
    count, reclaims = 1, 0
    try:
        for count, event in enumerate(events, 2):
            check_count(count)
            try:
                reclaims += _add_event(trace, event)
            except _DAMAGE:
                trace.damaged_events += 1
            if reclaims > RECLAIMS_MAX:
                raise PastLimit(f"more than {RECLAIMS_MAX:,} steps, rescues and failures")
    except BrokenJson:
        trace.broken_after = count


def _sort_blocks(device: Device) -> None:
    order = np.argsort(device.block_times, kind="stable")
    for column in device.block_times, device.block_changes, device.block_libraries:
        values = np.asarray(column)
        values[:] = values[order]


def _read(path: Path, file: BufferedReader, progress: Callable[[int], None]) -> Trace:
    is_file, position = path.is_file(), 0

    def on_part() -> None:
        nonlocal position
        if is_file:
            progress(file.tell() - position)
            position = file.tell()

    if is_file:
        _read_start(path, read_events(file, lambda: None))
        file.seek(0)
        check_length(file)
        file.seek(0)
    events = read_events(file, on_part)
    trace = _read_start(path, events)
    _add_events(trace, events)
    for device in trace.devices.values():
        _sort_blocks(device)
    return trace


def read_trace(path: Path, progress: Callable[[int], None] = lambda _: None) -> Trace:
    """Calls `progress` with the size of each part that it has read."""
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise TraceError(f"{path} is empty, not a gpushim trace")
            return _read(path, file, progress)
    except PastLimit as error:
        raise TraceError(f"{path} {error}") from None
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None


def holds_trace(path: Path) -> bool:
    """Of any version."""
    if path.is_file():
        with path.open("rb") as file, suppress(StopIteration, BrokenJson, *_DAMAGE):
            return bool(next(read_events(file, lambda: None))["args"]["format"] == FORMAT)
    return False
