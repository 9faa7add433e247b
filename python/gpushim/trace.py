"""Reads a GPUSHIM_TRACE file, as far as it goes. The format is in docs/formats.md."""

from __future__ import annotations

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

FORMAT = "gpushim-trace"
VERSION = 1
LINE_MAX = 1 << 20
"""The longest line, in bytes. The file is read in parts of this size."""
DEVICES_MAX = 64
SAMPLED = ("live", "pending", "idle", "spilled", "peak_held", "peak_spilled")

# Nearly every line is an allocation or a free, and this reads them faster than json does.
_LINE = re.compile(
    rb'\{"name":"(?:(a)llocate|free)","ph":"i","ts":(\d{1,17}\.\d{3}),"pid":\d+,"tid":(\d{1,2}),'
    rb'"args":\{"bytes":(\d{1,20}),"library":("[^"\\\n]*(?:\\.[^"\\\n]*)*"),"address"[^\n]*\n'
    rb"|([^\n]*)\n"
)
# The same for samples, which a long job is full of. One in another form takes the slow way.
_SAMPLE = re.compile(
    rb'\{"name":"GPU \d+","ph":"C","ts":(\d{1,17}\.\d{3}),"pid":\d+,"tid":(\d{1,2}),"args":\{'
    + b"".join(
        rb'(?:"(?!%b")\w+":\d+,)*"%b":(\d{1,20}),' % (name, name)
        for name in map(str.encode, SAMPLED)
    )
)


class TraceError(Exception):
    """The file cannot be drawn. The message names it."""


class Outcome(NamedTuple):
    """A rescue or a failure."""

    time: float
    size: float
    library: str
    function: str


class Step(NamedTuple):
    """One step of the reclaim ladder."""

    time: float
    duration: float
    name: str
    recovered: float


@dataclass
class Device:
    """One card's events, in the file's order. Times are microseconds, and sizes bytes."""

    name: str = ""
    total: float = 0
    limit: float = 0
    block_times: array[float] = field(default_factory=lambda: array("d"))
    block_changes: array[float] = field(default_factory=lambda: array("d"))
    """Negative for a free."""
    block_libraries: array[int] = field(default_factory=lambda: array("I"))
    samples: array[float] = field(default_factory=lambda: array("d"))
    """Rows of a time and the SAMPLED counters."""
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
    libraries: list[str] = field(default_factory=list)
    devices: defaultdict[int, Device] = field(default_factory=lambda: defaultdict(Device))
    last_time: float = 0
    end: str | None = None
    """The reason in the last event, or None if the file is cut off."""
    damaged_lines: int = 0


_DAMAGE = (ValueError, TypeError, LookupError, RecursionError)


def _number(value: object) -> float:
    if isinstance(value, (int, float)) and 0 <= value <= 2**64:
        return value
    raise ValueError("not a size or a time")


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    raise TypeError("not text")


def _ordinal(track: int) -> int:
    if isinstance(track, int) and 1 <= track <= DEVICES_MAX:
        return track - 1
    raise ValueError("not a device")


def _parse(line: bytes) -> Any:
    return json.loads(line.rstrip(b",]\r\n").decode(errors="replace"))


def _read_header(path: Path, file: BinaryIO) -> Trace:
    line = file.readline(LINE_MAX)
    if not line.startswith(b"[") or FORMAT.encode() not in line:
        if not line:
            raise TraceError(f"{path} is empty, not a gpushim trace")
        kind = "holds statistics, not" if b'"gpushim-stats"' in line + file.read(64) else "is not"
        raise TraceError(f"{path} {kind} a gpushim trace; GPUSHIM_TRACE names the file to draw")
    try:
        event = _parse(line[1:])
        args = event["args"]
        if (args["format"], args["version"]) != (FORMAT, VERSION):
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
    except _DAMAGE:
        raise TraceError(f"{path} is not a gpushim trace: its first line is damaged") from None


def _add_event(trace: Trace, event: Any) -> None:
    """Takes any event but an allocation or a free. Unknown names are a later version's."""
    name, phase, args = event["name"], event["ph"], event["args"]
    time = _number(event["ts"])
    if phase == "C":
        row = [time, *[_number(args[counter]) for counter in SAMPLED]]
        trace.devices[_ordinal(event["tid"])].samples.extend(row)
    elif phase == "X":
        size = _number(args["bytes" if name == "pause" else "recovered"])
        step = Step(time, _number(event["dur"]), _text(name), size)
        trace.devices[_ordinal(event["tid"])].steps.append(step)
        time += step.duration
    elif name in ("rescue", "failure"):
        size = _number(args["bytes"])
        outcome = Outcome(time, size, _text(args["library"]), _text(args["function"]))
        device = trace.devices[_ordinal(event["tid"])]
        (device.rescues if name == "rescue" else device.failures).append(outcome)
    elif name == "device":
        card = _text(args["name"]), _number(args["total"]), _number(args["limit"])
        device = trace.devices[_ordinal(event["tid"])]
        device.name, device.total, device.limit = card
    elif name == "end":
        trace.end = _text(args["reason"])
    elif name in ("allocate", "free"):
        raise ValueError("not in the writer's form")
    trace.last_time = max(trace.last_time, time)


def _add_line(trace: Trace, line: bytes) -> None:
    if sample := _SAMPLE.match(line):
        time, track, *sizes = map(float, sample.groups())
        trace.devices[_ordinal(int(track))].samples.extend([time, *sizes])
        trace.last_time = max(trace.last_time, time)
    else:
        _add_event(trace, _parse(line))


def _whole_lines(file: BinaryIO, progress: Callable[[int], None]) -> Iterator[bytes]:
    """Yields parts that end in a newline. A cut-off last line is left out."""
    while part := file.read(LINE_MAX) + file.readline(LINE_MAX):
        progress(len(part))
        yield part[: part.rfind(b"\n") + 1]


def _read_events(trace: Trace, file: BinaryIO, progress: Callable[[int], None]) -> None:
    libraries: dict[bytes, int] = {}
    devices: dict[bytes, Device] = {}
    for part in _whole_lines(file, progress):
        for is_allocation, time, track, size, library, other in _LINE.findall(part):
            try:
                if not time:
                    _add_line(trace, other)
                    continue
                if library not in libraries:
                    trace.libraries.append(_parse(library))
                    libraries[library] = len(libraries)
                if track not in devices:
                    devices[track] = trace.devices[_ordinal(int(track))]
            except _DAMAGE:
                trace.damaged_lines += 1
                continue
            device = devices[track]
            device.block_times.append(float(time))
            device.block_changes.append(float(size) if is_allocation else -float(size))
            device.block_libraries.append(libraries[library])
    trace.last_time = max([trace.last_time, *(max(d.block_times) for d in devices.values())])


def read_trace(path: Path, progress: Callable[[int], None] = lambda _: None) -> Trace:
    """Calls `progress` with the size of each part that it has read."""
    try:
        with path.open("rb") as file:
            trace = _read_header(path, file)
            _read_events(trace, file, progress)
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None
    return trace
