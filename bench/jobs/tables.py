"""The findings as Markdown: the README's tables, and then every cell in full."""

import statistics

from bench.jobs.catalogue import JOBS, WAYS, Cell, plot_cells, room_cell, table_cells
from bench.jobs.findings import Findings
from bench.jobs.machine import GIB
from bench.results import table_line

# A run within this factor of its floor is at the floor.
NEAR_FLOOR = 1.1


def table(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join(map(table_line, [titles, ["---"] * len(titles), *rows])) if rows else ""


def spread(values: list[float], digits: int, unit: str) -> str:
    """The median and the range. A single run has no range."""
    if not values:
        return ""
    median = f"{statistics.median(values):.{digits}f}{unit}"
    return median + (f" ({min(values):.{digits}f}-{max(values):.{digits}f})" if values[1:] else "")


def outcome(findings: Findings, cell: Cell) -> str:
    if not findings.of(cell):
        return "not run"
    digits = 2 if findings.slow_down(cell) < 10 else 1
    words = [spread(findings.slow_downs(cell), digits, "x"), *findings.faults(cell)]
    return ", ".join(filter(None, words))


def alternative(findings: Findings, cell: Cell | None) -> str:
    return f"{outcome(findings, cell)}, {WAYS[cell.way].title}" if cell else ""


def measured_rows(findings: Findings) -> list[tuple[str, int]]:
    jobs = [job for job in JOBS if findings.finished(room_cell(job))]
    return [(job, load) for job in jobs for load in JOBS[job].rows]


def row_head(findings: Findings, job: str, load: int) -> list[str]:
    size, step = findings.baseline(job).peak / GIB, findings.roomy_step_s(job) * 1e3
    return [f"{JOBS[job].title}, {size:.1f} GiB", f"{load}%", f"{step:.0f} ms"]


def too_large_table(findings: Findings) -> str:
    rows = [
        [
            *row_head(findings, job, load),
            f"{findings.floor(job, load):.2f}x",
            outcome(findings, Cell(job, load, "fit")),
            alternative(findings, findings.best(job, load, "offloading")),
            alternative(findings, findings.best(job, load, "checkpointing")),
        ]
        for job, load in measured_rows(findings)
        if load > 100
    ]
    titles = ["Floor", "`--fit`", "The best offloading", "Gradient checkpointing"]
    return table(["Job", "Load", "With room", *titles], rows)


def fitting_table(findings: Findings) -> str:
    ways = ["bare", "expandable", "gpushim", "fit"]
    rows = [
        [*row_head(findings, job, load), *(outcome(findings, Cell(job, load, w)) for w in ways)]
        for job, load in measured_rows(findings)
        if load <= 100
    ]
    return table(["Job", "Load", "With room", *(WAYS[way].title for way in ways)], rows)


def cell_row(findings: Findings, cell: Cell) -> list[str]:
    runs, way = findings.finished(cell), WAYS[cell.way]
    return [
        cell.job,
        f"{cell.load}%" if cell.load else "",
        f"checkpointing, {way.title}" if way.family == "checkpointing" else way.title,
        str(len(runs)),
        outcome(findings, cell),
        spread([run.first_result_s for run in runs], 1, ""),
        f"{max(run.host_bytes for run in runs) / GIB:.1f}" if runs else "",
        f"{findings.deviation(cell):.1g}" if runs else "",
    ]


def full_table(findings: Findings) -> str:
    cells = [cell for job in JOBS for cell in table_cells(job) + plot_cells(job)]
    titles = ["Job", "Load", "Way", "Runs", "Step", "First result, s", "Host, GiB", "Deviation"]
    return table(titles, [cell_row(findings, cell) for cell in cells if findings.of(cell)])


def misses(findings: Findings) -> str:
    """The aim is half the time of the best offloading, or the floor if that is longer."""
    missed = []
    for job, load in measured_rows(findings):
        ours, rival = Cell(job, load, "fit"), findings.best(job, load, "offloading")
        aim = findings.floor(job, load) * NEAR_FLOOR
        if rival and findings.finished(rival):
            aim = max(aim, findings.slow_down(rival) / 2)
        if findings.finished(ours) and (over := findings.slow_down(ours) / aim) > 1:
            missed.append((over, f"{job} at {load}% takes {over:.2f} times its aim"))
    return "; ".join(text for _, text in sorted(missed, reverse=True)) + "." if missed else ""


def markdown(findings: Findings) -> str:
    bus = f"The bus takes {findings.bus_s_per_gib * 1e3:.1f} ms for each GiB."
    parts = [
        f"Measured on {findings.card}, with {findings.versions}. {bus}",
        "A figure is a step's time over that with room: the median, and the range of the runs.",
        too_large_table(findings),
        fitting_table(findings),
        full_table(findings),
        misses(findings),
    ]
    return "\n\n".join(filter(None, parts))
