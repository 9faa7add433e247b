"""The numbers behind one panel's chart. page.js hands them to Plotly."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from itertools import groupby

import numpy as np

from gpushim.series import Values
from gpushim.timeline import LEVELS, Peak, Timeline, thin
from gpushim.trace import Device, Outcome, Step
from gpushim.units import size_text

PAGE_POINTS = 48_000
"""Shared by all panels, to keep the page under 10 MB: Plotly itself takes about 5."""
PANEL_POINTS = 2400
POINTS_PER_MARK = 20
NAME_SHOWN = 64


@dataclass
class Axis:
    """The stretch of time that a chart shows, in microseconds."""

    offset: float
    """Where the trace's own time begins."""
    length: float

    def seconds(self, time: float) -> float:
        return round((time + self.offset) / 1e6, 7)


def describe_call(outcome: Outcome) -> str:
    size = f" of {size_text(outcome.size)}" if outcome.size else ""
    return f"{outcome.function[:NAME_SHOWN]}{size} from {outcome.library[:NAME_SHOWN]}"


def _marks(outcomes: list[Outcome], axis: Axis, most: int) -> dict[str, object]:
    """Outcomes that would be drawn on top of each other share the mark of the largest."""
    times, labels = [], []
    for _, near in groupby(sorted(outcomes), lambda o: int(o.time / (axis.length or 1) * most)):
        group = list(near)
        largest = max(group, key=lambda outcome: outcome.size)
        more = f", and {len(group) - 1:,} more" if len(group) > 1 else ""
        times.append(axis.seconds(largest.time))
        # Plotly reads tags in labels.
        labels.append(escape(describe_call(largest), quote=False) + more)
    return {"times": times, "labels": labels}


def _spans(steps: list[Step], axis: Axis, most: int) -> list[list[float]]:
    """The longest steps, if they are wide enough to see."""
    wide = [step for step in steps if step.duration > axis.length / 1000]
    wide.sort(key=lambda step: -step.duration)
    return [[axis.seconds(s.time), axis.seconds(s.time + s.duration)] for s in wide[:most]]


def _line(
    times: Values, sizes: Values, end: float, axis: Axis, most: int, sign: int = 1
) -> dict[str, object]:
    """Thinning keeps the highest values, or with a `sign` of -1 the lowest."""
    # A value holds until the next, and the last one to the end.
    if len(times):
        times = np.append(times, end)
        sizes = np.append(sizes, sizes[-1])
    drawn = thin(Timeline(times, sign * sizes[np.newaxis]), most)
    return {
        "times": [axis.seconds(time) for time in drawn.times.tolist()],
        "sizes": [int(sign * size) for size in drawn.levels[0]],
    }


def room_beside_others(device: Device) -> tuple[Values, Values]:
    """Times and sizes. There are none if the limit was always tighter than the card."""
    card = device.card.columns()
    room = np.maximum(device.total - card["others"], 0)
    if device.limit and (room > device.limit).all():
        return card["time"][:0], room[:0]
    return card["time"], room


def points_for(panels: int) -> int:
    """What one panel may draw, on a page with that many."""
    return max(POINTS_PER_MARK, min(PANEL_POINTS, PAGE_POINTS // panels))


def chart_data(
    device: Device, timeline: Timeline, peak: Peak, axis: Axis, panels: int
) -> dict[str, object]:
    """`panels` is how many the page has."""
    points = points_for(panels)
    marks = points // POINTS_PER_MARK
    drawn = thin(timeline, points)
    framework = device.framework.columns()
    end = timeline.times[-1]
    return {
        "tensors": _line(framework["time"], framework["tensors"], end, axis, points // 2),
        "room": _line(*room_beside_others(device), end, axis, points // 2, sign=-1),
        "length": axis.length / 1e6,
        "times": [axis.seconds(time) for time in drawn.times.tolist()],
        **{name: [int(size) for size in drawn.level(name)] for name in LEVELS},
        "peak": {"time": axis.seconds(peak.time), "live": peak.live},
        "ceiling": {
            "name": "limit" if device.limit else "card",
            "size": device.limit or device.total,
        },
        "rescues": _marks(device.rescues, axis, marks),
        "failures": _marks(device.failures, axis, marks),
        "reclaiming": _spans(device.steps, axis, marks),
        "pauses": _spans(device.pauses, axis, marks),
    }
