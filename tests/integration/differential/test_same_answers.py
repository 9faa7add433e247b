"""The library changes no answer of the simulated driver."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.build import BUILD, LIBRARY
from tests.support.processes import run

COMPARISONS = {
    "pool": ([], {}),
    "risky": (["--risky"], {}),
    "eager-card": (["--seed", "2", "--risky"], {"SIM_EAGER": "1"}),
    "async-free": (["--seed", "3", "--risky"], {"GPUSHIM_FREE": "async"}),
    "rescue": (["--seed", "4", "--risky"], {"GPUSHIM_MODE": "rescue"}),
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", COMPARISONS)
def test_bare_and_preloaded_runs_agree(name, pytestconfig):
    arguments, variables = COMPARISONS[name]
    operations = 1_000_000 if pytestconfig.option.long and name == "pool" else 30_000
    command = [sys.executable, Path(__file__).with_name("run"), "--library", LIBRARY]
    command += ["--program", BUILD / "tests/integration/differential/differential"]
    command += ["--operations", str(operations), "--no-drops", "--stall", "30", *arguments]
    # Simulated work runs only when something waits for it, so a drain always meets its deadline.
    run(*command, env=os.environ | variables | {"GPUSHIM_DRAIN_TIMEOUT": "20ms"})
