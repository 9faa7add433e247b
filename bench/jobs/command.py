"""The part of scripts/bench that is about whole jobs."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from bench.jobs import plot, tables
from bench.jobs.catalogue import JOBS, WAYS, room_cell
from bench.jobs.findings import Findings
from bench.jobs.measure import Measurer
from bench.jobs.schedule import remaining
from tests.gpu.processes import Failed

ROWS = {f"job:{name}": name for name in JOBS}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for the job rows").add_argument
    add("--runs", type=int, default=3, metavar="N", help="of each cell (3)")
    add("--resume", action="store_true", help="keep the finished runs that --json already holds")
    add("--show", type=Path, metavar="FILE", help="print the tables of this JSON, and run nothing")
    add("--plot", type=Path, metavar="FILE", help="with --show, draw the plot as .svg or .png")


def check_options(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.resume and not arguments.json:
        parser.error("--resume needs --json")
    if arguments.plot and not arguments.show:
        parser.error("--plot needs --show")


def load(path: Path) -> Findings:
    try:
        return Findings.parse(json.loads(path.read_text())["jobs"])
    except OSError as error:
        sys.exit(f"cannot read '{path}': {error.strerror}")
    except (ValueError, LookupError, TypeError):
        sys.exit(f"'{path}' holds no job rows that scripts/bench --json wrote")


def show(path: Path, picture: Path | None) -> None:
    findings = load(path)
    print(tables.markdown(findings))
    try:
        if picture:
            plot.draw(findings, picture)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"cannot draw '{picture}': {error}")


def resumed(path: Path, card: str) -> Findings:
    findings = load(path)
    if findings.card != card:
        sys.exit(f"'{path}' was measured on {findings.card}, and this is {card}")
    findings.runs = [run for run in findings.runs if not run.failure]
    return findings


def run(
    findings: Findings,
    jobs: list[str],
    library: Path,
    runs: int,
    deadline: float,
    save: Callable[[], None],
) -> bool:
    """Prints the tables. Returns whether each job ran, and gave the right results under gpushim."""
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        print(f"The jobs are skipped, since {missing[0]} is not installed.")
        return True
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if time.monotonic() < deadline:
                Measurer(findings, library, Path(scratch), deadline, save).measure(jobs, runs)
        sound = all(findings.finished(room_cell(job)) for job in jobs)
    except Failed as failure:
        print(f"The jobs stopped early:\n{failure}", file=sys.stderr)
        sound = False
    print(tables.markdown(findings))
    if left := remaining(findings, jobs, runs):
        print(f"\n{len(left)} runs were not made; --resume adds them to the file of --json.")
    ours = {each.cell for each in findings.runs if WAYS[each.way].is_gpushim}
    return sound and not any(findings.faults(cell) for cell in ours)
