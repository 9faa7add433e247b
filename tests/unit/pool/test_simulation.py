"""Seeded random programs on the pool's model. A failure prints the command that replays it."""

import pytest

from tests.support.build import BUILD, is_sanitized
from tests.support.processes import run


@pytest.mark.timeout(3600)
def test_no_rule_is_broken(pytestconfig):
    usual = 100_000_000 if pytestconfig.option.long else 4_000_000
    operations = 300_000 if is_sanitized() else usual
    run(BUILD / "tests/unit/pool/simulate", "--operations", str(operations))
