"""Rows that need a process of their own: rescue, capacity, growth and start-up."""

import re
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from bench.results import Figure, Result, alternate, figures, number, verdict
from bench.workers import Bench, Row
from tests.gpu.processes import DEADLINE_S, Command, Failed, environment_for, execute

Readings = dict[str, list[float]]


def measure(bench: Bench, program: str, library: Path | None) -> Readings:
    output = execute([bench.build_dir / "bench", program], library, {})
    readings: Readings = defaultdict(list)
    for name, value in re.findall(r"^(\w+) (-?\d[\d.e+-]*)$", output, re.MULTILINE):
        readings[name].append(float(value))
    return readings


def measure_both(bench: Bench, program: str) -> dict[str, Readings]:
    """A bare run that fails leaves its cells empty: the targets are gpushim's."""
    try:
        bare = measure(bench, program, None)
    except Failed:
        bare = defaultdict(list)
    return {"bare": bare, "gpushim": measure(bench, program, bench.library)}


def cells(runs: dict[str, Readings], name: str) -> dict[str, Figure | str]:
    return {side: Figure.of(run[name]) if run[name] else "unfinished" for side, run in runs.items()}


def bounded(result: Result, value: float | None, limit: float, unit: str) -> Result:
    """Judge a value that must not pass a limit. None is a value that could not be had in time."""
    result.value, result.target = value, f"at most {limit:g}{unit}"
    result.outcome = "unfinished" if value is None else f"{number(value)}{unit}"
    result.verdict = "missed" if value is None else verdict(limit - value)
    return result


def rescue(bench: Bench) -> list[Result]:
    runs = measure_both(bench, "rescue")
    result = Result(
        "8 GiB from adjacent or scattered queued frees on a full card, ms", cells(runs, "granted")
    )
    result.cells |= {side: "refused" for side, run in runs.items() if run["refused"]}
    refused = bool(runs["gpushim"]["refused"])
    bounded(result, None if refused else max(runs["gpushim"]["granted"]), 50, " ms")
    result.outcome = "refused" if refused else f"{result.outcome} at worst"
    return [result]


def capacity(bench: Bench) -> list[Result]:
    runs = measure_both(bench, "capacity")
    worst = min(runs["gpushim"]["percent"])
    shares: dict[str, Figure | str] = {
        side: " / ".join(map(number, run["percent"])) or "unfinished" for side, run in runs.items()
    }
    work = "One block after churn from 1 MiB to 32 MiB / 256 MiB / 2 GiB, % of what is not live"
    return [Result(work, shares, f"{worst:g}% at worst", "90%", verdict(worst - 90), worst)]


def many_blocks(bench: Bench) -> list[Result]:
    runs = measure_both(bench, "many_blocks")
    ours = runs["gpushim"]
    growth = size = None
    if ours["bytes"]:
        growth = statistics.median(ours["many"]) / statistics.median(ours["few"])
        size = ours["bytes"][0]
    return [
        Result("A stream-ordered call among 100,000 live blocks, us", cells(runs, "few")),
        bounded(Result("The same among 1,000,000, us", cells(runs, "many")), growth, 1.5, "x"),
        bounded(Result("Host memory for a block, bytes", cells(runs, "bytes")), size, 256, " B"),
    ]


def many_calls(bench: Bench) -> list[Result]:
    """Compares the last tenth of the run with the second; the first is the warm-up."""
    run = measure(bench, "many_calls", bench.library)
    times, resident = run["time"], run["resident"]
    tenth = max(1, len(times) // 10)
    if len(times) < 3:
        raise Failed(f"only {len(times)} million of 100 million calls were made in time")
    early, late = Figure.of(times[tenth : 2 * tenth]), Figure.of(times[-tenth:])
    growth = (resident[-1] - resident[tenth]) / (1 << 20)
    time_row = Result(f"A call at the end of {len(times)} million, us", {"gpushim": late})
    memory_row = Result("Host memory gained meanwhile, MiB", {"gpushim": Figure.of([growth])})
    results = [
        bounded(time_row, late.median / early.median, 1.5, "x"),
        bounded(memory_row, growth, 1, " MiB"),
    ]
    if len(times) < 100:
        for result in results:
            result.verdict = "missed: short of 100 million"
    return results


def lifetime_ms(command: Command, library: Path | None) -> float:
    # Fewer channels make a context quicker to create, and its time steadier.
    environment = environment_for(command, library, {"CUDA_DEVICE_MAX_CONNECTIONS": "1"})
    start = time.perf_counter()
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    # A wait with a timeout polls, which would round the time.
    timer = threading.Timer(DEADLINE_S, process.kill)
    timer.start()
    output = process.communicate()[0].decode(errors="replace")
    elapsed = time.perf_counter() - start
    timer.cancel()
    if process.returncode:
        raise Failed(f"{output}exit status {process.returncode}: {command[0]}")
    return elapsed * 1e3


def start_up(uses_cuda: bool, bench: Bench) -> list[Result]:
    command: Command = [bench.build_dir / "bench", "start"] if uses_cuda else ["true"]
    runs = {"bare": None, "gpushim": bench.library}
    starts = {side: partial(lifetime_ms, command, library) for side, library in runs.items()}
    samples = alternate(starts, rounds=200, seconds=6)
    added = Figure.of([b - a for a, b in zip(samples["bare"], samples["gpushim"], strict=True)])
    limit = 10 if uses_cuda else 1
    work = f"Start to exit of a process {'with' if uses_cuda else 'without'} CUDA, ms"
    outcome = f"{added.median:+.2f} ±{added.doubt:.2f} ms"
    target = f"under +{limit} ms"
    return [Result(work, figures(samples), outcome, target, added.at_most(limit), added.median)]


ROWS: dict[str, Row] = {
    "rescue": rescue,
    "capacity": capacity,
    "growth:blocks": many_blocks,
    "growth:calls": many_calls,
    "start:no_cuda": partial(start_up, False),
    "start:cuda": partial(start_up, True),
}
