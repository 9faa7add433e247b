"""Runs reach_programs.py bare and with decoys side by side, and compares the results."""

import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from tests.gpu.processes import TORCH_ALLOCATORS, Failed, Skipped, execute, python_program

# For each job: its processes on each side, the packages that it needs, and its fewest trials.
JOBS = {
    "operators": (6, ["torch", "expecttest"], 500),
    "triton": (1, ["torch", "triton"], 5),
    "ranks": (2, ["torch"], 8),
}
DEADLINE_S = 80


def decoy_library(library: Path) -> Path:
    """It is built with the tests, beside the library."""
    path = library.parent / "tests/support/decoys/libgpushim-decoys.so"
    if not path.is_file():
        raise Skipped(f"there is no {path}; build with -Dtests=enabled")
    return path


def run_part(job: str, part: int, library: Path | None, folder: Path) -> dict[str, Any]:
    parts, needs, _ = JOBS[job]
    file = folder / str(part)
    command = [*python_program("tests.gpu.reach_programs", needs), job, str(part), str(parts), file]
    variables = {"GPUSHIM_MODE": "fit"} if library else TORCH_ALLOCATORS["expandable_segments"]
    execute(command, library, variables, deadline=DEADLINE_S)
    return {f"{part}/{name}": result for name, result in pickle.loads(file.read_bytes()).items()}


def agree(ours: list[Any], bare: list[Any], tolerance: float) -> bool:
    numpy = import_module("numpy")

    def same(first: Any, second: Any) -> bool:
        if isinstance(first, str) or isinstance(second, str):
            return isinstance(first, str) and isinstance(second, str)
        return first.shape == second.shape and numpy.allclose(
            first, second, tolerance, tolerance, equal_nan=True
        )

    return len(ours) == len(bare) and all(map(same, ours, bare))


def judge(job: str, ours: dict[str, Any], bare: dict[str, Any]) -> None:
    """Some operators add in no fixed order, so their last bits vary bare too."""
    names = [name for name in ours if name in bare]
    inexact = [name for name in names if not agree(ours[name][1], bare[name][1], 0)]
    wrong = [name for name in inexact if not agree(ours[name][1], bare[name][1], 1e-4)]
    ran = [name for name in names if not any(isinstance(one, str) for one in bare[name][1])]
    beside_decoys = sum(ours[name][0] > 0 for name in ran)
    print(
        f"{job}: {len(ran)} of {len(bare)} trials ran, {beside_decoys} of them while pages left; "
        f"{len(wrong)} differ from bare, and these only in their last bits: "
        f"{' '.join(sorted(set(inexact) - set(wrong))) or 'none'}"
    )
    if wrong:
        raise Failed(f"these differ from bare: {' '.join(wrong)}")
    if len(ran) < JOBS[job][2] or beside_decoys < 0.8 * len(ran):
        errors = [bare[name][1] for name in names if name not in ran]
        raise Failed(f"too few trials ran while pages left; the first errors are {errors[:3]}")


def compare_with_bare(job: str, library: Path) -> None:
    parts = range(JOBS[job][0])
    with tempfile.TemporaryDirectory() as top, ThreadPoolExecutor(2 * len(parts)) as workers:
        sides = [
            [workers.submit(run_part, job, part, preload, Path(folder)) for part in parts]
            for preload in (decoy_library(library), None)
            for folder in [tempfile.mkdtemp(dir=top)]
        ]
        ours, bare = ({k: v for run in side for k, v in run.result().items()} for side in sides)
    judge(job, ours, bare)
