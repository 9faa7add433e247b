"""The order of the runs, such that a deadline costs the least important ones."""

from bench.jobs.catalogue import JOBS, WAYS, Cell, plot_cells, room_cell, table_cells
from bench.jobs.findings import Findings


def remaining(findings: Findings, jobs: list[str], runs: int) -> list[Cell]:
    """Every cell runs once before any is repeated. Ask again after running some of these.

    Repeats go first to gpushim's cells of the table, then to the runs with room, then to the
    best alternative of each family, and last to the plot. A cell that failed is not repeated.
    """
    jobs = [j for j in jobs if findings.finished(room_cell(j)) or not findings.of(room_cell(j))]
    table = [cell for job in jobs for cell in table_cells(job)]
    plot = [cell for job in jobs for cell in plot_cells(job)]
    if untried := [cell for cell in table + plot if not findings.of(cell)]:
        return untried

    def is_shown(cell: Cell) -> bool:
        family = WAYS[cell.way].family
        return not family or cell == findings.best(cell.job, cell.load, family)

    ours = [cell for cell in table if WAYS[cell.way].is_gpushim]
    rooms = [room_cell(job) for job in jobs]
    others = [cell for cell in table if cell not in ours + rooms and is_shown(cell)]
    return [
        cell
        for group in (ours, rooms, others, plot)
        for done in range(1, runs)
        for cell in group
        if len(findings.finished(cell)) == len(findings.of(cell)) <= done
    ]


def first_batch(cells: list[Cell], processes: int) -> list[Cell]:
    """As many as have that many ranks between them, but at least one."""
    batch: list[Cell] = []
    for cell in cells:
        processes -= JOBS[cell.job].ranks
        if batch and processes < 0:
            break
        batch.append(cell)
    return batch
