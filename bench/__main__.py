"""Time ordinary CUDA programs bare and with gpushim preloaded, and print Markdown tables.

It needs an idle GPU, and fills it. The exit status is 1 if a row could not be measured; a missed
target is only reported.
"""

import argparse
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from bench import call_rows, process_rows, switch_rows, torch_rows, trial_rows
from bench.jobs import command as jobs
from bench.jobs.findings import Findings
from bench.results import PARITY, Result, table_head, table_row
from bench.workers import Bench, Row
from tests.gpu.binaries import ROOT, BuildError, Program, add_build_options, build, is_built
from tests.gpu.processes import Failed, Skipped, card_name, checked_library

# The rows of a section share their workers.
SECTIONS = [call_rows.ROWS, trial_rows.ROWS, process_rows.ROWS, torch_rows.ROWS, switch_rows.ROWS]
NAMES = [name for section in SECTIONS for name in section] + list(jobs.ROWS)
LEGEND = f"""\
Cells are medians ± half the distance between the quartiles. A speed-up is the median over
alternating slices ± its 95% interval, and a target of 1x is met from {PARITY}x. The tuned pool is
the driver's, with its release threshold at the maximum. Only `cudaFree` waits for the device, and
"Wait alone" is the same work with that wait and no allocator."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("library", nargs="?", metavar="LIBRARY", help="by default, build/libgpushim.so is built")
    add("rows", nargs="*", metavar="ROW", help="a name, the part before its colon, or a pattern")
    add_build_options(parser)
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    add("--against", type=Path, metavar="LIBRARY", help="time another build of it too")
    add("--list", action="store_true", help="name the rows")
    add("--deadline", type=float, default=1200, metavar="S", help="start nothing after (1200)")
    jobs.add_options(parser)
    arguments = parser.parse_intermixed_args()
    jobs.check_options(parser, arguments)
    if arguments.library and "/" not in arguments.library and ".so" not in arguments.library:
        arguments.rows.insert(0, arguments.library)
        arguments.library = None
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder '{arguments.json.parent}'")
    return arguments


def choose(patterns: list[str]) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        found = {n for n in NAMES if fnmatchcase(n, pattern) or n.startswith(f"{pattern}:")}
        if not found:
            sys.exit(f"no row matches '{pattern}'; --list names them")
        chosen |= found
    return chosen


def sources(*without: str) -> tuple[Path, ...]:
    return tuple(path for path in sorted(ROOT.glob("bench/*.cu")) if path.stem not in without)


def build_rmm(folder: Path, architectures: list[str]) -> set[str]:
    """A program of its own, since RMM brings another version of CUB.

    RMM's libraries are copied beside it, so that it also runs where they are not installed.
    """
    links = ("-Xlinker=-rpath=$ORIGIN", "-lrmm", "-lrapids_logger")
    program = Program("bench_rmm", sources("cub"), link_flags=links)
    if is_built(program, folder, architectures):
        return {program.name}
    search = [f"-L{folder}"]
    for package, library in (("librmm", "librmm.so"), ("rapids_logger", "librapids_logger.so")):
        found = importlib.util.find_spec(package)
        if not (found and found.origin):
            return set()
        home = Path(found.origin).parent
        search += [f"-I{home}/include/rapids", f"-I{home}/include"]
        shutil.copy(home / "lib64" / library, folder)
    return build([replace(program, search_flags=tuple(search))], folder, architectures)


def build_programs(folder: Path, architectures: list[str]) -> set[str]:
    try:
        built = build([Program("bench", sources("rmm"))], folder, architectures)
    except BuildError as error:
        sys.exit(str(error))
    if not built:
        sys.exit("the benchmark needs nvcc, which is not installed")
    try:
        built |= build_rmm(folder, architectures)
    except BuildError as error:
        print(f"{error}\nRMM is left out, since this version did not build", file=sys.stderr)
    return built


def build_library() -> Path:
    script = 'source scripts/tools.sh; need_build_tools; configure build && compile build "$1"'
    command = ["bash", "-c", script, "bench", "libgpushim.so"]
    if subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit("the library did not build")
    return ROOT / "build/libgpushim.so"


def run_row(name: str, row: Row, bench: Bench, deadline: float) -> list[Result]:
    try:
        if time.monotonic() > deadline:
            raise Failed("not started before the deadline")
        return row(bench)
    except Skipped as reason:
        return [Result(name, outcome=str(reason), verdict="skipped")]
    except Failed as failure:
        lines = str(failure).splitlines()
        print(f"{name}:\n" + textwrap.indent("\n".join(lines[-20:]), "    "), file=sys.stderr)
        # The others may be halfway through a request.
        bench.finish_workers()
        return [Result(name, outcome=lines[-1][:100], verdict="failed")]


def run_rows(bench: Bench, deadline: float) -> list[dict[str, Any]]:
    records = []
    for section in SECTIONS:
        try:
            for name in [name for name in section if name in bench.chosen]:
                start = time.monotonic()
                results = run_row(name, section[name], bench, deadline)
                bench.chosen.remove(name)
                seconds = round(time.monotonic() - start, 2)
                for result in results:
                    print(table_row(result), flush=True)
                    records.append({"row": name, "row_seconds": seconds, **asdict(result)})
        finally:
            bench.finish_workers()
    return records


def print_rows(bench: Bench, card: str, deadline: float) -> list[dict[str, Any]]:
    start = time.monotonic()
    print(f"Measured on {card}.\n\n{table_head()}", flush=True)
    records = run_rows(bench, deadline)
    counts = Counter(record["verdict"].split(",")[0].split(":")[0] for record in records)
    summary = ", ".join(f"{counts[word]} {word}" for word in ("met", "missed", "failed", "skipped"))
    print(f"\n{LEGEND}" + ("" if "bench_rmm" in bench.built else " RMM is not installed."))
    print(f"\n{summary}, in {time.monotonic() - start:.0f} s\n", flush=True)
    return records


def save(path: Path | None, records: list[dict[str, Any]], findings: Findings) -> None:
    """The file is whole at every moment, in case the benchmark is killed."""
    if path:
        stored = {"card": findings.card, "results": records, "jobs": asdict(findings)}
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(stored) + "\n")
        draft.replace(path)


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(NAMES))
        return 0
    if arguments.show:
        jobs.show(arguments.show, arguments.plot)
        return 0
    chosen = choose(arguments.rows)
    build_dir = arguments.build_dir.resolve()
    if arguments.build_only:
        built = build_programs(build_dir, arguments.arch)
        print(f"built in {build_dir}: {', '.join(sorted(built))}")
        return 0
    if not (card := card_name()):
        sys.exit("the benchmark needs a GPU, and there is none; --build-only compiles it")
    library = checked_library(Path(arguments.library) if arguments.library else build_library())
    other = arguments.against and checked_library(arguments.against)
    findings = jobs.resumed(arguments.json, card) if arguments.resume else Findings(card)
    chosen_jobs = [job for name, job in jobs.ROWS.items() if name in chosen]
    chosen -= jobs.ROWS.keys()
    built = build_programs(build_dir, arguments.arch) if chosen else set()

    records = json.loads(arguments.json.read_text())["results"] if arguments.resume else []
    deadline = time.monotonic() + arguments.deadline
    if chosen:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(library, build_dir, built, Path(scratch), chosen, other)
            records = print_rows(bench, card, deadline)
    store = partial(save, arguments.json, records, findings)
    store()
    if chosen_jobs and not jobs.run(
        findings, chosen_jobs, library, arguments.runs, deadline, store
    ):
        return 1
    return 1 if any(record["verdict"] == "failed" for record in records) else 0


if __name__ == "__main__":
    sys.exit(main())
