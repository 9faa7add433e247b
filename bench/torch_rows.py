"""Rows that train a small transformer in PyTorch.

Importing PyTorch takes seconds, so the first row starts the processes of all chosen rows at once.
Those that wait for their turn sleep on their input.
"""

import json
from functools import partial
from typing import Any

from bench.nvml import peak_during
from bench.results import (
    Figure,
    Result,
    alternate,
    figures,
    number,
    ratio,
    show_other_build,
    speed_up,
    verdict,
)
from bench.workers import FEW_CORES, Bench, Row, Worker
from tests.gpu.processes import TORCH_ALLOCATORS, Failed, python_program

SLICE_S = 0.015
SPILL_STEPS = 6
ASYNC = "cudaMallocAsync"
STEP_ROWS = {f"torch:{allocator}": allocator for allocator in ("default", ASYNC, "uncached")}

# The processes that each of the other rows compares, as (allocator, side).
SIDES = {
    "torch:peak": [(ASYNC, "bare"), (ASYNC, "gpushim")],
    "torch:stacks": [("default", "gpushim"), ("default", "stacks")],
    **{f"torch:traced_{a}": [(a, "gpushim"), (a, "traced")] for a in ("default", ASYNC)},
    "torch:spill": [("default", "unlimited")],
}


def sides(bench: Bench, row: str) -> list[tuple[str, str]]:
    return [(STEP_ROWS[row], side) for side in bench.sides] if row in STEP_ROWS else SIDES[row]


def trainer(bench: Bench, allocator: str, side: str, limit: int = 0) -> Worker:
    command = python_program("bench.torch_server", ["torch"])
    command += ["64", "deterministic"] if side in ("unlimited", "limited") else ["16"]
    variables = dict(TORCH_ALLOCATORS[allocator])
    if side == "stacks":
        variables["GPUSHIM_STACKS"] = "on"
    if side == "traced":
        variables["GPUSHIM_STATS"] = str(bench.scratch / f"{allocator}.stats")
        variables["GPUSHIM_TRACE"] = str(bench.scratch / f"{allocator}.trace")
    if side == "limited":
        variables |= {"GPUSHIM_LIMIT": str(limit), "GPUSHIM_SPILL": str(limit)}
    preloaded = side not in ("bare", "unlimited")
    return bench.worker(f"{allocator} {side}", command, preloaded, variables)


def trainers(bench: Bench, row: str) -> list[Worker]:
    """This row's processes, once every process has finished its imports."""
    waiting = set(bench.workers)
    for name in ROWS.keys() & bench.chosen:
        for allocator, side in sides(bench, name):
            trainer(bench, allocator, side)
    for key in bench.workers.keys() - waiting:
        bench.workers[key].receive(60)
    return [trainer(bench, allocator, side) for allocator, side in sides(bench, row)]


def time_steps(bench: Bench, workers: dict[str, Worker]) -> dict[str, list[float]]:
    def one_slice(worker: Worker, seconds: float) -> float:
        return float(worker.ask(f"slice {seconds}"))

    # Those of later rows start now too, side by side.
    later = (ROWS.keys() & bench.chosen) - {"torch:spill"}
    starting = {trainer(bench, *process) for row in later for process in sides(bench, row)}
    for worker in starting:
        worker.send("start")
    for worker in starting:
        worker.receive()
    for worker in workers.values():
        worker.skip_if_unknown()
        worker.run_on(FEW_CORES)
        one_slice(worker, 0.1)
    slices = {side: partial(one_slice, worker, SLICE_S) for side, worker in workers.items()}
    return alternate(slices, rounds=100, seconds=2.5)


def peak(bench: Bench) -> list[Result]:
    """From the start of CUDA, so this row comes before all others that use its processes."""
    bare, ours = (
        peak_during(partial(worker.ask, "start")) / (1 << 20)
        for worker in trainers(bench, "torch:peak")
    )
    work = "PyTorch on `cudaMallocAsync`, peak of device memory by NVML, MiB"
    cells = figures({"bare": [bare], "gpushim": [ours]})
    outcome = f"{ours - bare:+.0f} MiB"
    return [Result(work, cells, outcome, "no higher", verdict(bare - ours), ours - bare)]


def step(allocator: str, target: float, bench: Bench) -> list[Result]:
    workers = trainers(bench, f"torch:{allocator}")
    samples = time_steps(bench, dict(zip(bench.sides, workers, strict=True)))
    result = speed_up(f"PyTorch step, {allocator} allocator, ms", samples, "bare", target)
    return [show_other_build(result, samples)]


def option_cost(work: str, samples: dict[str, list[float]]) -> Result:
    cost = ratio(samples["with"], samples["without"])
    without = number(Figure.of(samples["without"]).median)
    outcome = f"{cost.median - 1:+.1%} ±{cost.doubt:.1%} on {without} without"
    cells = figures({"gpushim": samples["with"]})
    return Result(work, cells, outcome, "under +2%", cost.at_most(1.02), cost.median)


def stacks(bench: Bench) -> list[Result]:
    quiet, recording = trainers(bench, "torch:stacks")
    samples = time_steps(bench, {"without": quiet, "with": recording})
    return [option_cost("PyTorch step with stacks, default allocator, ms", samples)]


def traced(allocator: str, bench: Bench) -> list[Result]:
    quiet, tracing = trainers(bench, f"torch:traced_{allocator}")
    samples = time_steps(bench, {"without": quiet, "with": tracing})
    tracing.finish()
    for kind in ("stats", "trace"):
        if not any(path.stat().st_size for path in bench.scratch.glob(f"{allocator}*.{kind}*")):
            raise Failed(f"{tracing.logged()}GPUSHIM_{kind.upper()} wrote no file")
    work = f"PyTorch step with statistics and a trace, {allocator} allocator, ms"
    return [option_cost(work, samples)]


def spill(bench: Bench) -> list[Result]:
    """What the job needs is its peak of live tensors, which no emptying of a cache can lower."""

    def train(worker: Worker) -> Any:
        return json.loads(worker.ask(f"losses {SPILL_STEPS}"))

    free = train(trainers(bench, "torch:spill")[0])
    worker = trainer(bench, "default", "limited", limit=int(free["peak"] / 1.1))
    worker.receive(60)
    limited = train(worker)
    worker.skip_if_unknown()
    if limited["losses"] != free["losses"]:
        raise Failed(f"losses with no limit: {free['losses']}\nspilling: {limited['losses']}")
    if "spill" not in worker.logged().lower():
        raise Failed(f"{worker.logged()}the job passed its limit with no warning of a spill")
    # The first two steps load kernels and create the optimiser's state.
    samples = {"bare": free["ms"][2:], "gpushim": limited["ms"][2:]}
    cost = ratio(samples["gpushim"], samples["bare"]).median
    work = f"PyTorch step that needs {free['peak'] / (1 << 30):.1f} GiB, 110% of its limit, ms"
    outcome = f"the same losses, {number(cost)}x the time"
    return [Result(work, figures(samples), outcome, "the same losses", "met", cost)]


ROWS: dict[str, Row] = {
    "torch:peak": peak,
    "torch:default": partial(step, "default", 1),
    f"torch:{ASYNC}": partial(step, ASYNC, 1),
    "torch:uncached": partial(step, "uncached", 2),
    "torch:stacks": stacks,
    "torch:traced_default": partial(traced, "default"),
    f"torch:traced_{ASYNC}": partial(traced, ASYNC),
    "torch:spill": spill,
}
