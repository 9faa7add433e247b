"""Each suggestion of what would be faster is given to the job that it fits, and then followed."""

import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.gpu.processes import Failed, execute, python_program

CARD = 2 << 30
GAIN_MIN = 1.1
GROUNDS = re.compile("traffic_|_need|_ns|searches|peak_held")


class Trial(NamedTuple):
    advice: str
    """What the job must be told first. A group is the percentage of its batch that should fit."""
    changes: list[str]
    mode: str = "fit"


TRIALS = {
    "activations": Trial(
        r"Activations take .* checkpointing .* \((\d+)% of this one should fit\)", ["checkpointing"]
    ),
    "state": Trial("Data that lasts and changes .* Adafactor", ["Adafactor"]),
    "weights": Trial("Weights that never change", ["halved", "400"]),
    "cache": Trial("Data that grows with each step", ["35"]),
    "search": Trial("The program was ready .* without --fit", ["unfitted"], "pool"),
}


def results(output: str) -> list[tuple[str, float, int]]:
    found = re.findall(r"^result (\S+) (\S+) (\d+)$", output, re.MULTILINE)
    return [(change, float(seconds), int(peak)) for change, seconds, peak in found]


def try_advice(job: str, library: Path, folder: Path) -> list[str]:
    """Prints what happened, and returns what was wrong with it."""
    trial, stats = TRIALS[job], folder / f"{job}.json"
    command = [*python_program("tests.gpu.advice_programs", ["torch"]), job]
    variables = {"GPUSHIM_LIMIT": str(CARD), "GPUSHIM_MODE": "fit", "TURNS": str(folder / "turns")}
    output = execute(command, library, variables | {"GPUSHIM_STATS": str(stats)}, deadline=60)
    lines = re.findall(r"^gpushim: .*", output, re.MULTILINE)
    counters = json.loads(stats.read_text())["devices"][0]
    grounds = {name: value for name, value in counters.items() if GROUNDS.search(name)}
    print("".join(f"{job}: {line}\n" for line in [*lines, grounds]), end="")
    advice = re.search(rf"what would be faster\? {trial.advice}", output)
    faults = [] if advice else ["the advice is not the expected one"]
    if len(lines) > 3:
        faults.append("gpushim printed more than three lines")

    fitting = advice.groups() if advice else ()
    variables["GPUSHIM_MODE"] = trial.mode
    followed = execute([*command, *fitting, *trial.changes], library, variables, deadline=60)
    ((_, before, _),) = results(output)
    for change, after, peak in results(followed):
        print(f"{job}: with '{change}' it is {before / after:.2f} times as fast\n", end="")
        if before / after < GAIN_MIN:
            faults.append(f"'{change}' is not faster")
        if change in fitting and peak > CARD:
            faults.append(f"{change}% of the batch takes {peak} bytes, and does not fit")
    return faults


def follow_all_advice(library: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(TRIALS)) as workers:
        runs = {job: workers.submit(try_advice, job, library, Path(folder)) for job in TRIALS}
        faults = [f"{job}: {fault}" for job, run in runs.items() for fault in run.result()]
    if faults:
        raise Failed("\n".join(faults))
