"""Slow-down against load, with a panel for each job that was run at several loads."""

import math
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.jobs.catalogue import JOBS, Cell, Family, room_cell
from bench.jobs.findings import Findings

COLUMNS, HIGHEST_LOAD = 4, 300
ALTERNATIVES: dict[Family, dict[str, str]] = {
    "offloading": {"label": "The best offloading", "color": "#d55e00", "fmt": "s"},
    "checkpointing": {"label": "Gradient checkpointing", "color": "#009e73", "fmt": "^"},
}


def draw_cells(axes: Any, findings: Findings, cells: list[Cell], style: dict[str, str]) -> None:
    """Medians, with bars for the ranges. A cell with a fault gets no point."""
    sound = [cell for cell in cells if findings.of(cell) and not findings.faults(cell)]
    if not sound:
        return
    medians = [findings.slow_down(cell) for cell in sound]
    below = [findings.slow_down(cell) - min(findings.slow_downs(cell)) for cell in sound]
    above = [max(findings.slow_downs(cell)) - findings.slow_down(cell) for cell in sound]
    axes.errorbar([cell.load for cell in sound], medians, [below, above], capsize=3, **style)


def draw_job(axes: Any, findings: Findings, job: str) -> None:
    loads = range(100, HIGHEST_LOAD + 1)
    axes.plot(loads, [findings.floor(job, load) for load in loads], "--", c="grey", label="Floor")
    ours = [Cell(job, load, "fit") for load in sorted({*JOBS[job].rows, *JOBS[job].plot_loads})]
    draw_cells(axes, findings, ours, {"label": "gpushim --fit", "color": "#0072b2", "fmt": "o-"})
    for family, style in ALTERNATIVES.items():
        best = [findings.best(job, load, family) for load in JOBS[job].rows]
        draw_cells(axes, findings, [cell for cell in best if cell], style)
    axes.set_title(JOBS[job].title, fontsize="medium")
    axes.set_yscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.grid(alpha=0.3)


def draw(findings: Findings, path: Path) -> None:
    """The suffix of `path` chooses the format."""
    jobs = [job for job in JOBS if JOBS[job].plot_loads and findings.finished(room_cell(job))]
    if not jobs:
        raise ValueError("no job was measured at several loads")
    # The panel after the last job's holds the legend.
    rows = math.ceil((len(jobs) + 1) / COLUMNS)
    size = (2.9 * COLUMNS, 2.6 * rows + 0.5)
    figure = import_module("matplotlib.figure").Figure(size, layout="constrained")
    panels = list(figure.subplots(rows, COLUMNS, sharey=True).flat)
    legend: dict[str, Any] = {}
    for axes, job in zip(panels, jobs):
        draw_job(axes, findings, job)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    for axes in panels[len(jobs) :]:
        axes.set_axis_off()
    panels[len(jobs)].legend(legend.values(), legend.keys(), loc="center", title=findings.card)
    figure.supxlabel("Load: the memory that the job needs, as a share of the card's room")
    figure.supylabel("A step's time over that with room")
    figure.savefig(path, dpi=130)
