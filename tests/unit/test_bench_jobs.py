"""The benchmark's figures and its order of runs, from runs that are made up here."""

import json
import math
import subprocess
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest

from bench.jobs import tables
from bench.jobs.catalogue import JOBS, Cell, plot_cells, table_cells
from bench.jobs.findings import Findings, Run
from bench.jobs.schedule import first_batch, remaining

GIB = 1 << 30
SCRIPT = Path(__file__).parents[2] / "scripts/bench"
FIT = Cell("finetune", 150, "fit")


def run(cell, seconds=0.04, loss=9.0):
    """The first half of its steps are slow, and must not count."""
    steps = [1.0, 0.5, seconds, seconds]
    return Run(*cell, build_s=0.5, steps_s=steps, results=[[loss]] * 4, peak=6 * GIB)


def fine_tune(*runs):
    return Findings("card", "torch", 0.02, [run(Cell("finetune", 0, "room")), *runs])


def test_a_row_gives_the_floor_the_range_and_the_best_of_each_family():
    findings = fine_tune(
        *(run(FIT, seconds) for seconds in (0.12, 0.10, 0.20)),
        run(Cell("finetune", 110, "checkpoint_1"), 0.06),
        run(Cell("finetune", 110, "checkpoint_3"), 0.05),
        Run("finetune", 110, "save_on_cpu", "out of memory"),
    )
    first, second = tables.too_large_table(findings).splitlines()[2:]
    assert first.endswith("| not run | out of memory, `save_on_cpu` | 1.25x, every 3rd layer |")
    # 2 GiB of the 6 cross the bus twice, at 20 ms for each.
    assert "| 150% | 40 ms | 2.00x | 3.00x (2.50-5.00) |" in second
    assert findings.room(FIT) == 4 * GIB
    assert "| 3 | 3.00x (2.50-5.00) | 1.5 (1.5-1.5) |" in tables.full_table(findings)
    assert tables.misses(findings) == "finetune at 150% takes 1.36 times its aim."


@pytest.mark.parametrize("loss", [9.1, math.nan, math.inf])
def test_one_run_with_other_results_marks_its_cell(loss):
    assert "other results" not in tables.outcome(fine_tune(run(FIT, loss=9.001)), FIT)
    assert "other results" in tables.outcome(fine_tune(run(FIT), run(FIT, loss=loss)), FIT)


@pytest.mark.parametrize(("load", "held", "is_gift"), [(150, 4, 0), (150, 4.3, 1), (0, 7, 0)])
def test_a_run_that_held_more_than_its_room_is_found(load, held, is_gift):
    assert Run("finetune", load, "fit", room=4 * GIB, held=held * GIB).had_more_room == is_gift


def play(outcome):
    findings = Findings("card")
    while cells := remaining(findings, list(JOBS), 3):
        findings.runs += map(outcome, first_batch(cells, 5))
    return [each.cell for each in findings.runs]


def test_every_cell_runs_once_before_any_is_repeated():
    cells = {cell for job in JOBS for cell in table_cells(job) + plot_cells(job)}
    order = play(lambda cell: run(cell, 0.06 if cell.way == "checkpoint_3" else 0.04))
    assert set(order[: len(cells)]) == cells
    counts = Counter(order)
    assert set(counts.values()) == {1, 3}
    assert all(count == 3 for cell, count in counts.items() if cell.way in ("fit", "room"))
    assert counts[Cell("finetune", 110, "checkpoint_3")] == 1
    assert counts[Cell("finetune", 110, "checkpoint_1")] == 3


def test_a_failure_costs_only_its_cell():
    counts = Counter(play(lambda cell: Run(*cell, "failed") if cell == FIT else run(cell)))
    assert counts[FIT] == 1
    assert counts[Cell("finetune", 150, "save_on_cpu")] == 3


def test_a_job_that_fails_with_room_is_given_up():
    findings = Findings("card", runs=[Run("finetune", 0, "room", "failed")])
    assert {cell.job for cell in remaining(findings, ["finetune", "vision"], 3)} == {"vision"}


def test_stored_runs_give_the_same_tables_and_other_files_are_refused(tmp_path):
    findings, path = fine_tune(run(FIT)), tmp_path / "jobs.json"

    def show(stored):
        path.write_text(json.dumps(stored))
        return subprocess.run([SCRIPT, "--show", path], capture_output=True, text=True, check=False)

    assert show({"jobs": asdict(findings)}).stdout == tables.markdown(findings) + "\n"
    refused = show({"results": []})
    assert refused.returncode == 1
    assert "holds no job rows" in refused.stderr
