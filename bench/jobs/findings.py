"""What the runs found, as it is stored, and every figure that follows from it."""

import math
import statistics
from dataclasses import dataclass, field, replace
from typing import Any

from bench.jobs.catalogue import JOBS, WAYS, Cell, Family, room_cell
from bench.jobs.machine import GIB

# Attention's backward pass adds in no fixed order, so training differs a little between runs.
TOLERANCE = 0.005


@dataclass
class Run:
    """A run with a `failure` has no figures. Sizes are bytes, summed over the ranks.

    `results` has each step's numbers, of all ranks. `host` is what the workers counted, and
    `host_fall` is how far the whole host's available memory fell. `held` is what they had of the card
    at the end.
    """

    job: str
    load: int
    way: str
    failure: str = ""
    build_s: float = 0
    steps_s: list[float] = field(default_factory=list)
    results: list[list[float]] = field(default_factory=list)
    peak: int = 0
    room: int = 0
    held: int = 0
    host: int = 0
    host_fall: int = 0
    counters: list[dict[str, int]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)

    @property
    def cell(self) -> Cell:
        return Cell(self.job, self.load, self.way)

    @property
    def step_s(self) -> float:
        return statistics.mean(self.steps_s[len(self.steps_s) // 2 :])

    @property
    def first_result_s(self) -> float:
        return self.build_s + self.steps_s[0]

    @property
    def had_more_room(self) -> bool:
        """Memory that another process frees in the meantime is a gift to the run."""
        return bool(self.load) and self.held > self.room + self.room // 64

    @property
    def host_bytes(self) -> int:
        return max(self.host, self.host_fall)


def distance(found: list[float], expected: list[float]) -> float:
    """Relative to the length of `expected`. A NaN on either side is infinitely far."""
    apart = math.dist(found, expected) / (math.hypot(*expected) or 1)
    return apart if math.isfinite(apart) else math.inf


@dataclass
class Findings:
    card: str
    versions: str = ""
    bus_s_per_gib: float = 0
    runs: list[Run] = field(default_factory=list)

    @staticmethod
    def parse(stored: dict[str, Any]) -> "Findings":
        return replace(Findings(**stored), runs=[Run(**run) for run in stored["runs"]])

    def of(self, cell: Cell) -> list[Run]:
        return [run for run in self.runs if run.cell == cell]

    def finished(self, cell: Cell) -> list[Run]:
        return [run for run in self.of(cell) if not run.failure]

    def baseline(self, job: str) -> Run:
        return self.finished(room_cell(job))[0]

    def roomy_step_s(self, job: str) -> float:
        return statistics.median(run.step_s for run in self.finished(room_cell(job)))

    def room(self, cell: Cell) -> int:
        return self.baseline(cell.job).peak * 100 // cell.load

    def excess(self, job: str, load: float) -> float:
        return self.baseline(job).peak * max(0, 1 - 100 / load)

    def floor(self, job: str, load: float) -> float:
        bus_s = JOBS[job].crossings * self.excess(job, load) / GIB * self.bus_s_per_gib
        return max(1, bus_s / self.roomy_step_s(job))

    def slow_downs(self, cell: Cell) -> list[float]:
        return [run.step_s / self.roomy_step_s(cell.job) for run in self.finished(cell)]

    def slow_down(self, cell: Cell) -> float:
        """The median; or infinity, if no run finished."""
        return statistics.median(self.slow_downs(cell) or [math.inf])

    def deviation(self, cell: Cell) -> float:
        """The furthest that any step's results lie from those of the first run with room."""
        return max(
            (
                distance(found, expected)
                for run in self.finished(cell)
                for found, expected in zip(run.results, self.baseline(cell.job).results)
            ),
            default=0,
        )

    def faults(self, cell: Cell) -> list[str]:
        failures = sorted({run.failure for run in self.of(cell) if run.failure})
        return failures + (["other results"] if self.deviation(cell) > TOLERANCE else [])

    def best(self, job: str, load: int, family: Family) -> Cell | None:
        """The family's fastest way in this row. One with a fault comes after all that have none."""
        cells = [Cell(job, load, way) for way in JOBS[job].rows[load] if WAYS[way].family == family]
        tried = [cell for cell in cells if self.of(cell)]
        return min(tried, key=lambda c: (bool(self.faults(c)), self.slow_down(c)), default=None)
