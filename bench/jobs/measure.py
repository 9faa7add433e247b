"""Runs the cells, each in new processes and beside ballast that this process holds.

The workers of several runs start CUDA and load their kernels side by side. When all have done so,
they run one at a time, and the others sleep.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.jobs.catalogue import JOBS, WAYS, Cell, Environment, room_cell
from bench.jobs.findings import Findings, Run
from bench.jobs.machine import GIB, Card, HostWatch
from bench.jobs.processes import Forker, Late, Ranks
from bench.jobs.schedule import first_batch, remaining
from tests.gpu.processes import Failed

IMPORT_S, WARM_UP_S, RUN_S = 120, 40, 20
# The card must hold this much for each worker that is warming up.
WARM_UP_BYTES = 4 * GIB
LOG_LINES = 25
DISCARDS_MAX = 3


def name_failure(failure: Failed, log: list[str]) -> str:
    if isinstance(failure, Late):
        return "timed out"
    last = " ".join([*log[-LOG_LINES:], str(failure)])
    return "out of memory" if "out of memory" in last or "ALLOC_FAILED" in last else "failed"


def gather(run: Run, answers: list[dict[str, Any]]) -> None:
    """A step takes as long as it does in the slowest rank."""
    run.steps_s = [max(step) for step in zip(*(rank["steps_s"] for rank in answers), strict=True)]
    steps = zip(*(rank["results"] for rank in answers), strict=True)
    run.results = [[number for numbers in step for number in numbers] for step in steps]
    run.peak = sum(rank["peak"] for rank in answers)
    run.held = sum(rank["held"] for rank in answers)
    run.host = sum(rank["host"] for rank in answers)
    run.counters = [rank["counters"] for rank in answers if rank["counters"]["size"]]


@dataclass
class Measurer:
    """Adds to `findings` until `deadline`, by the monotonic clock. It calls `save` after each run."""

    findings: Findings
    library: Path
    scratch: Path
    deadline: float
    save: Callable[[], None]
    card: Card = field(default_factory=Card)
    forkers: dict[Environment, Forker] = field(default_factory=dict)
    discarded: Counter[Cell] = field(default_factory=Counter)

    def within(self, seconds: float) -> float:
        return min(time.monotonic() + seconds, self.deadline)

    def say(self, text: str) -> None:
        print(f"[{self.deadline - time.monotonic():4.0f} s left] {text}", file=sys.stderr)

    def import_libraries(self) -> None:
        for way in WAYS.values():
            if way.environment not in self.forkers:
                library = self.library if way.is_gpushim else None
                self.forkers[way.environment] = Forker(way.environment, library, self.scratch)
        end = self.within(IMPORT_S)
        for forker in self.forkers.values():
            self.findings.versions = forker.receive(end - time.monotonic())

    def start(self, cell: Cell) -> Ranks:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        return Ranks(self.forkers[WAYS[cell.way].environment], JOBS[cell.job], cell.way, folder)

    def time_run(self, run: Run, ranks: Ranks, held: int) -> None:
        """What the workers have `held` since their warm-up counts as part of the room."""
        cell, excess = run.cell, 0
        if cell.load:
            run.room = self.findings.room(cell)
            excess = int(self.findings.excess(cell.job, cell.load))
        size = self.card.settled_free_bytes() + held - run.room
        # An alternative first has to get its model off the card, and its user would load it so.
        builds_with_room = WAYS[cell.way].family is not None
        host, end = HostWatch(), self.within(RUN_S)
        with contextlib.ExitStack() as ballast:
            if cell.load and not builds_with_room:
                ballast.enter_context(self.card.taking(size))
            ranks.send(excess)
            run.build_s = max(ranks.receive(end, host.look))
            if builds_with_room:
                ballast.enter_context(self.card.taking(size))
            # The workers end first, so that a kernel that hangs cannot hold up the ballast's free.
            ballast.callback(ranks.finish)
            ranks.send(None)
            gather(run, ranks.receive(end, host.look))
        run.host_fall = host.fall

    def record(self, run: Run, ranks: Ranks, failure: Failed | None = None) -> None:
        """A run that the deadline cut short, or that had too much room, is left out."""
        ranks.finish()
        if isinstance(failure, Late) and time.monotonic() > self.deadline:
            return
        if run.had_more_room:
            self.say(f"{run.cell}: it held {run.held / GIB:.2f} GiB of {run.room / GIB:.2f}")
            self.discarded[run.cell] += 1
            if self.discarded[run.cell] <= DISCARDS_MAX:
                return
            failure = Failed("other processes keep freeing memory on the card")
        run.log = ranks.logged()[-LOG_LINES:]
        if failure:
            run.failure = name_failure(failure, run.log)
            run.log.append(str(failure))
        self.findings.runs.append(run)
        self.save()
        if failure:
            self.say(
                "\n    ".join([f"{run.cell}: {run.failure}", *(s[:200] for s in run.log[-4:])])
            )
        else:
            first = f"the first result after {run.first_result_s:.1f} s"
            self.say(f"{run.cell}: {run.step_s * 1e3:.1f} ms a step, {first}")

    def run_batch(self, cells: list[Cell]) -> None:
        started = [(Run(*cell), self.start(cell)) for cell in cells]
        end, ready = self.within(WARM_UP_S), []
        for run, ranks in started:
            try:
                ready.append((run, ranks, sum(ranks.receive(end))))
            except Failed as failure:
                self.record(run, ranks, failure)
        self.say(f"the workers of {len(ready)} runs have warmed up")
        for run, ranks, held in ready:
            lacks_baseline = run.load and not self.findings.finished(room_cell(run.job))
            if lacks_baseline or time.monotonic() > self.deadline:
                ranks.finish()
                continue
            try:
                self.time_run(run, ranks, held)
            except Failed as failure:
                self.record(run, ranks, failure)
            else:
                self.record(run, ranks)

    def measure(self, jobs: list[str], runs: int) -> None:
        try:
            self.import_libraries()
            self.findings.bus_s_per_gib = self.card.bus_seconds_per_gib()
            self.say(f"imported {self.findings.versions}")
            processes = min(len(os.sched_getaffinity(0)), self.card.free_bytes() // WARM_UP_BYTES)
            while time.monotonic() < self.deadline and (
                cells := remaining(self.findings, jobs, runs)
            ):
                self.run_batch(first_batch(cells, processes))
        finally:
            for forker in self.forkers.values():
                forker.close()
