"""Samples of counters over time, in bounded memory."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
ROWS_MAX = 40_000
STRETCHES = 1200
LAG = 100_000
"""Microseconds by which a sample may follow what it shows."""


@dataclass
class Series:
    """Past ROWS_MAX, each stretch of time keeps its last sample and each counter's extremes."""

    names: tuple[str, ...]
    rows: array[float] = field(default_factory=lambda: array("d"))
    """A time, then the counters."""

    def add(self, row: list[float]) -> None:
        self.rows.extend(row)
        if len(self.rows) > ROWS_MAX * len(row):
            self._thin()

    def columns(self) -> dict[str, Values]:
        """The counters by name, and their "time", in order."""
        return dict(zip(("time", *self.names), self._in_order().T))

    def near(self, name: str, time: float) -> float | None:
        """A counter in the nearest sample that is not over LAG later, if there is any."""
        columns = self.columns()
        times = columns["time"][columns["time"] <= time + LAG]
        return float(columns[name][np.argmin(np.abs(times - time))]) if len(times) else None

    def _in_order(self) -> Values:
        rows = np.asarray(self.rows).reshape(-1, 1 + len(self.names))
        ordered: Values = rows[np.argsort(rows[:, 0], kind="stable")]
        return ordered

    def _thin(self) -> None:
        rows = self._in_order()
        stretch = (rows[:, 0] / (rows[-1, 0] or 1) * STRETCHES).astype(np.int64)
        first = np.flatnonzero(np.diff(stretch, prepend=-1))
        ends = np.concatenate((first, first[1:] - 1, [len(rows) - 1]))
        kept = np.unique([np.lexsort((column, stretch))[ends] for column in rows.T])
        self.rows = array("d", rows[kept].tobytes())


class Latest(Series):
    """Past ROWS_MAX, the earlier half goes. So the end of a long job keeps every sample."""

    def _thin(self) -> None:
        self.rows = array("d", self._in_order()[ROWS_MAX // 2 :].tobytes())
