"""The numbers behind the chart of a step: where the data was, the bus's traffic and the waits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpushim.chart import Axis
from gpushim.series import Values
from gpushim.trace import Device

INTERVAL = 4000
"""Microseconds between the library's samples. It leaves out those in which nothing has changed."""
SHOWN_MIN = 25 * INTERVAL
PLACES = ("on_card", "in_place", "away")


class Stretch(NamedTuple):
    start: float
    end: float
    steps: int
    """0 if the job showed no steps."""


def _with_holds(samples: dict[str, Values]) -> dict[str, Values]:
    """Adds a sample at the end of each silence, which repeats the one before it."""
    times = samples["time"]
    late = np.flatnonzero(np.diff(times) > 3 * INTERVAL) + 1
    held = {name: np.insert(values, late, values[late - 1]) for name, values in samples.items()}
    return {**held, "time": np.insert(times, late, times[late] - INTERVAL)}


def typical_stretch(samples: dict[str, Values]) -> Stretch:
    """A step of middling length from the later half of the job, or enough short ones to see.

    It starts where the least is in use, since the library may count steps from any of their calls.
    """
    times, steps = samples["time"], samples["steps"]
    edges = np.flatnonzero(np.diff(steps) > 0) + 1
    if len(edges) < 2:
        return Stretch(times[0], times[-1], 0)
    middle = int(np.searchsorted(times[edges], (times[edges[0]] + times[edges[-1]]) / 2))
    late = max(0, min(middle, len(edges) - 3))
    lengths = np.diff(times[edges])
    order = late + np.argsort(lengths[late:], kind="stable")
    # Weighted by time, since a loop over layers shows as many short steps.
    place = order[np.searchsorted(np.cumsum(lengths[order]), lengths[late:].sum() / 2)]
    last = edges[place + 1]
    enough = int(np.searchsorted(times[edges], times[last] - SHOWN_MIN, side="right")) - 1
    first = edges[max(enough, 0)]
    length = times[last] - times[first]
    before = slice(int(np.searchsorted(times, times[first] - lengths[place])), first + 1)
    start = times[before][np.argmin(np.sum([samples[name][before] for name in PLACES], axis=0))]
    return Stretch(start, start + length, int(steps[last] - steps[first]))


def _spread_back(times: Values, waited: Values) -> Values:
    """A wait is counted when it has ended. This moves it back over the time that it took."""
    spread: Values = np.maximum.accumulate((waited - times)[::-1])[::-1] + times
    return spread


def paging_data(device: Device, axis: Axis, points: int) -> dict[str, object] | None:
    """None unless some data was in host memory. A rate or a share lasts until the next time."""
    samples = device.paging.columns()
    if len(samples["time"]) < 2 or not (samples["away"].any() or samples["in_place"].any()):
        return None
    samples = _with_holds(samples)
    times, stretch = samples["time"], typical_stretch(samples)
    length = stretch.end - stretch.start
    if length < INTERVAL:
        return None
    count = int(np.clip(length // INTERVAL, 1, points))
    grid = np.linspace(stretch.start, stretch.end, count + 1)

    def slope(totals: Values) -> Values:
        rises = np.maximum(np.diff(np.interp(grid, times, totals)), 0)
        rates: Values = np.append(rises, rises[-1]) * count / length
        return rates

    def share(name: str) -> Values:
        return np.minimum(slope(_spread_back(times, samples[name] / 1e3)), 1)

    stalled = share("stalled_ns")
    reading = np.minimum(share("in_place_ns"), 1 - stalled)
    return {
        "steps": stretch.steps,
        "seconds": length / 1e6,
        "times": [axis.seconds(time) for time in grid.tolist()],
        **{name: np.rint(np.interp(grid, times, samples[name])).tolist() for name in PLACES},
        **{name: np.rint(slope(samples[name]) * 1e6).tolist() for name in ("to_card", "to_host")},
        "stalled": np.round(100 * stalled, 1).tolist(),
        "reading": np.round(100 * reading, 1).tolist(),
    }
