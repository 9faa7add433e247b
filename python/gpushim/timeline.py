"""Turns one card's events into memory over time, and thins that without losing a peak."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpushim.series import Values
from gpushim.trace import Device

BLOCKS_AT_ONCE = 100_000
POINTS_KEPT = 9600
"""Of each BLOCKS_AT_ONCE, and finer than any chart."""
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


def _levels(times: Values, live: Values, sample: dict[str, Values]) -> Timeline:
    def sampled(values: Values) -> Values:
        return _held_until(times, sample["time"], values)

    spare = sample["pending"] + sample["idle"]
    total = np.maximum(live, sampled(np.where(spare > 0, sample["live"] + spare, 0)))
    pending = np.minimum(sampled(sample["pending"]), total - live)
    idle = total - live - pending
    return Timeline(times, np.stack((live, pending, idle, sampled(sample["spilled"]), total)))


def build_timeline(device: Device, end: float) -> Timeline:
    """Live bytes are exact, from the events. The rest is sampled.

    Between samples the total stays put unless live bytes exceed it, since a block comes from the
    cache and goes back there.
    """
    sample = device.samples.columns()
    moments = np.concatenate(([0.0], sample["time"], [end]))
    if not device.block_times:
        return _levels(moments, _held_until(moments, sample["time"], sample["live"]), sample)
    block_times, block_changes = np.asarray(device.block_times), np.asarray(device.block_changes)
    starts = range(0, len(block_times), BLOCKS_AT_ONCE)
    seams = np.searchsorted(moments, block_times[BLOCKS_AT_ONCE::BLOCKS_AT_ONCE])
    parts, before = [], 0.0
    for start, between in zip(starts, np.split(moments, seams)):
        blocks = slice(start, start + BLOCKS_AT_ONCE)
        times = np.append(block_times[blocks], between)
        order = np.argsort(times, kind="stable")
        live = before + np.cumsum(np.append(block_changes[blocks], np.zeros(len(between)))[order])
        before = live[-1]
        parts.append(thin(_levels(times[order], np.maximum(live, 0), sample), POINTS_KEPT))
    return Timeline(np.hstack([p.times for p in parts]), np.hstack([p.levels for p in parts]))


def find_peak(device: Device, libraries: Iterable[str], timeline: Timeline) -> Peak:
    live = timeline.level("live")
    top = int(np.argmax(live))
    if not device.block_times or not live[top]:
        return Peak(float(timeline.times[top]), float(live[top]), [])
    changes, names = np.asarray(device.block_changes), list(libraries)
    count = int(np.argmax(np.cumsum(changes))) + 1
    sizes = np.bincount(np.asarray(device.block_libraries)[:count], changes[:count])
    holders = [(names[i], float(sizes[i])) for i in np.argsort(-sizes) if sizes[i] > 0]
    return Peak(device.block_times[count - 1], float(live[top]), holders)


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
