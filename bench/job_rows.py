"""Rows that run a whole job on a card that is too small for it, in each way that a user could try.

Each way has one process, which runs every job in its turn and then empties its cache. This process
holds the ballast. A load is the job's peak of live tensors over the bytes that are free on the card,
so the contexts and libraries are outside it.
"""

import contextlib
import ctypes
import importlib.util
import json
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.results import Figure, Result, number, table_line, verdict
from bench.workers import Bench, Row, Worker
from tests.gpu.processes import TORCH_ALLOCATORS, Failed, kill_group, python_program

MIB, GIB = 1 << 20, 1 << 30
START_S, CELL_S = 60, 15


@dataclass(frozen=True)
class Job:
    work: str
    load: float
    target: float
    # Attention's backward pass adds in no fixed order, so losses differ a little between runs.
    tolerance: float = 1e-3


JOBS = {
    "uneven": Job("GPT-2 fine-tune, uneven batches", 0.96, 1.05),
    "fixed": Job("GPT-2 fine-tune, fixed batches", 1.10, 1.6),
    "generate": Job("GPT-2 generation", 1.25, 2, tolerance=0),
}
TITLES = {
    "room": "With room, ms",
    "bare": "Bare",
    "expandable": "Expandable segments",
    "accelerate": "accelerate",
    "gpushim": "gpushim",
    "fit": "gpushim --fit",
}
VARIABLES = {
    "expandable": TORCH_ALLOCATORS["expandable_segments"],
    "fit": {"GPUSHIM_MODE": "fit"},
}


def table_head() -> str:
    titles = ["Job, and its time per step over that with room", *TITLES.values()]
    rule = ["---", *["---:"] * len(TITLES), "---", "---", "---"]
    return table_line([*titles, "Result", "Target", "Verdict"]) + "\n" + table_line(rule)


def table_row(result: Result) -> str:
    cells = [str(result.cells.get(way, "")) for way in TITLES]
    return table_line([result.work, *cells, result.outcome, result.target, result.verdict])


class Card:
    def __init__(self) -> None:
        self.driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.driver, name)(*arguments):
            raise Failed(f"the ballast's {name} gave CUDA error {code}")

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def await_free(self, wanted: int) -> None:
        """What the previous process gives back late would be a gift to the next."""
        end = time.monotonic() + 3
        while self.free_bytes() < wanted - 64 * MIB and time.monotonic() < end:
            time.sleep(0.02)

    @contextlib.contextmanager
    def leaving(self, room: int) -> Iterator[None]:
        ballast, excess = ctypes.c_uint64(), self.free_bytes() - room
        if excess < 2 * MIB:
            raise Failed("the card has too little free memory for this job")
        size = ctypes.c_size_t(excess - excess % (2 * MIB))
        self.call("cuMemAlloc_v2", ctypes.byref(ballast), size)
        try:
            yield
        finally:
            self.call("cuMemFree_v2", ballast)


def process(bench: Bench, way: str) -> Worker:
    command = python_program("bench.job_server", ["torch", "transformers"])
    return bench.worker(way, command, way in ("gpushim", "fit"), VARIABLES.get(way, {}))


def report(way: str, failure: Failed) -> None:
    print(f"{TITLES[way]}:", *str(failure).splitlines()[-12:], sep="\n    ", file=sys.stderr)


def start_processes(bench: Bench) -> None:
    """Side by side, and again for any that a job has ended. The bare one has three columns."""
    for way in [way for way, old in bench.workers.items() if old.process.poll() is not None]:
        bench.finish_workers(way)
    ways = [way for way in ("bare", "expandable", "gpushim", "fit") if way not in bench.workers]
    for way in ways:
        process(bench, way).send("start")
    end = time.monotonic() + START_S
    for way in ways:
        try:
            for _ in ("ready", "start"):
                process(bench, way).receive(max(1, round(end - time.monotonic())))
        except Failed as failure:
            report(way, failure)


def ask(worker: Worker, request: str) -> Any:
    worker.send(request)
    return json.loads(worker.receive(CELL_S))


def run_small(bench: Bench, card: Card, way: str, name: str, room: int) -> Any:
    if way != "accelerate":
        with card.leaving(room):
            return ask(process(bench, way), f"run {name}")
    worker, free = process(bench, "bare"), card.free_bytes()
    if ask(worker, f"run {name} {room - 256 * MIB}") != "offloaded":
        return {}
    with card.leaving(room - (free - card.free_bytes())):
        return ask(worker, "go on")


def measure(bench: Bench, card: Card, way: str, name: str, room: int, roomy: Any) -> float | str:
    """The ratio of the times, or why there is none."""
    if way == "accelerate" and name != "generate":
        return "does not train"
    if way == "accelerate" and not importlib.util.find_spec("accelerate"):
        return "not installed"
    free = card.free_bytes()
    try:
        found = run_small(bench, card, way, name, room)
    except Failed as failure:
        report(way, failure)
        worker = process(bench, "bare" if way == "accelerate" else way)
        kill_group(worker.process.pid)
        worker.finish()
        return f"over {CELL_S} s" if "no answer within" in str(failure) else "failed"
    finally:
        card.await_free(free)
    if not found:
        return "out of memory"
    pairs = zip(found["results"], roomy["results"], strict=True)
    if not all(math.isclose(a, b, rel_tol=JOBS[name].tolerance) for a, b in pairs):
        print(f"{TITLES[way]}: {found['results']}, not {roomy['results']}", file=sys.stderr)
        return "wrong results"
    return float(found["ms"] / roomy["ms"])


def row(name: str, bench: Bench) -> list[Result]:
    job = JOBS[name]
    start_processes(bench)
    card = Card()
    if not (roomy := ask(process(bench, "bare"), f"run {name}")):
        raise Failed("the card has too little free memory for this job")
    room = int(roomy["peak"] / job.load)
    found = {way: measure(bench, card, way, name, room, roomy) for way in TITLES if way != "room"}
    work = f"{job.work}, {roomy['peak'] / GIB:.1f} GiB at {job.load:.0%} of the card"
    result = Result(work, {"room": Figure.of([roomy["ms"]])}, target=f"{job.target:g}x")
    result.cells |= {w: c if isinstance(c, str) else f"{c:.2f}x" for w, c in found.items()}
    if isinstance(cost := found["fit"], str):
        result.outcome, result.verdict = cost, "failed"
    else:
        result.outcome = f"the same results, {number(cost * roomy['ms'])} ms"
        result.verdict, result.value = verdict(job.target - cost), cost
    return [result]


ROWS: dict[str, Row] = {f"job:{name}": partial(row, name) for name in JOBS}
