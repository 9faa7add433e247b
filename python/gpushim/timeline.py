"""Turns one card's events into memory over time, and thins that without losing a peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpushim.trace import SAMPLED, Device

Values = NDArray[np.float64]
LEVELS = ("live", "pending", "idle", "spilled", "total")
"""The rows of Timeline.levels. The total is live + pending + idle."""


@dataclass
class Timeline:
    """Each column of `levels` holds from its time, in microseconds, until the next."""

    times: Values
    levels: Values

    def level(self, name: str) -> Values:
        row: Values = self.levels[LEVELS.index(name)]
        return row


@dataclass
class Peak:
    """The first moment with the most live bytes."""

    time: float
    live: float
    holders: list[tuple[str, float]]
    """Libraries and their live bytes, largest first."""


def _held_until(times: Values, changes_at: Values, values: Values) -> Values:
    """At each of `times`, the value that was last set; zero before the first."""
    result: Values = np.append(0.0, values)[np.searchsorted(changes_at, times, side="right")]
    return result


def samples_of(device: Device) -> dict[str, Values]:
    """The sampled counters by name, and their "time", in order."""
    rows = np.asarray(device.samples).reshape(-1, 1 + len(SAMPLED))
    return dict(zip(("time", *SAMPLED), rows[np.argsort(rows[:, 0], kind="stable")].T))


def build_timeline(device: Device, end: float) -> Timeline:
    """Live bytes are exact, from the events. The rest is sampled.

    Between samples the total stays put unless live bytes exceed it, since a block comes from the
    cache and goes back there.
    """
    sample = samples_of(device)
    times = np.concatenate(([0.0], device.block_times, sample["time"], [end]))
    order = np.argsort(times, kind="stable")
    times = times[order]

    def sampled(values: Values) -> Values:
        return _held_until(times, sample["time"], values)

    if device.block_times:
        changes = np.concatenate(([0.0], device.block_changes, np.zeros(len(sample["time"]) + 1)))
        live = np.maximum(np.cumsum(changes[order]), 0)
    else:
        live = sampled(sample["live"])
    spare = sample["pending"] + sample["idle"]
    total = np.maximum(live, sampled(np.where(spare > 0, sample["live"] + spare, 0)))
    pending = np.minimum(sampled(sample["pending"]), total - live)
    idle = total - live - pending
    return Timeline(times, np.stack((live, pending, idle, sampled(sample["spilled"]), total)))


def find_peak(device: Device, libraries: list[str], timeline: Timeline) -> Peak:
    live = timeline.level("live")
    top = int(np.argmax(live))
    holders: list[tuple[str, float]] = []
    if device.block_times and live[top]:
        order = np.argsort(device.block_times, kind="stable")
        changes = np.asarray(device.block_changes)[order]
        count = int(np.argmax(np.cumsum(changes))) + 1
        sizes = np.bincount(np.asarray(device.block_libraries)[order[:count]], changes[:count])
        holders = [(libraries[i], float(sizes[i])) for i in np.argsort(-sizes) if sizes[i] > 0]
    return Peak(float(timeline.times[top]), float(live[top]), holders)


def thin(timeline: Timeline, points: int) -> Timeline:
    """At most `points` columns: for each stretch of time, the highest value of every level."""
    times, levels = timeline.times, timeline.levels
    if len(times) <= points:
        return timeline
    stretches = points // 2
    stretch = np.minimum((times / (times[-1] or 1) * stretches).astype(np.int64), stretches - 1)
    first = np.flatnonzero(np.diff(stretch, prepend=-1))
    last = np.append(first[1:], len(times)) - 1
    highest = np.maximum.reduceat(levels, first, axis=1)
    # Before a quiet time, and at the end, the levels must come back to what they really were.
    settles = np.diff(stretch[first], append=stretches + 1) > 1
    order = np.argsort(np.append(first, last[settles]), kind="stable")
    return Timeline(
        np.append(times[first], times[last[settles]])[order],
        np.hstack((highest, levels[:, last[settles]]))[:, order],
    )
