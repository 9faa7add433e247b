"""Programs need no more of the simulated card with the library than without it."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.build import BUILD, DRIVER_FOLDER, LIBRARY, is_sanitized
from tests.support.processes import Ended, run

BUILT = BUILD / "tests/integration/differential"


def compare(library: Path, *arguments: str, status: int = 0) -> Ended:
    command = [sys.executable, Path(__file__).parent / "cost/run", "--driver", DRIVER_FOLDER]
    command += ["--program", BUILT / "cost-programs", "--library", library, "--timeout", "120"]
    # Otherwise the simulated card stands still until somebody waits for it.
    return run(*command, *arguments, status=status, env={**os.environ, "SIM_EAGER": "1"})


@pytest.mark.parametrize("shape", ["pipeline", "phases", "streams", "threads", "crowded", "sizes"])
def test_the_library_needs_no_more_memory(shape: str) -> None:
    # A pipeline is quick to run, and its seed decides the most: its stages, depth and sizes.
    count = 1 if is_sanitized() else 100 if shape == "pipeline" else 10
    seeds = range(1, count + 1)
    compare(LIBRARY, f"{shape}:*", *(f"--seed={seed}" for seed in seeds))


def test_waste_is_found_although_the_preload_hides_it() -> None:
    ended = compare(BUILT / "libwasteful_preload.so", "phases:plain", "phases:kept", status=1)
    (failed,) = (line for line in ended.out.splitlines() if "FAILED" in line)
    assert failed.startswith("phases:plain") and failed.endswith("FAILED: memory")
