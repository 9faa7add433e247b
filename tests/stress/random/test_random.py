"""Seeded random programs on the whole library. A failure prints its seed."""

import pytest

from tests.support.build import BUILD, is_sanitized
from tests.support.processes import run


@pytest.mark.timeout(3600)
def test_every_audit_passes(pytestconfig):
    usual = 32_000_000 if pytestconfig.option.long else 400_000
    operations = 64_000 if is_sanitized() else usual
    run(BUILD / "tests/stress/random/random", "--operations", str(operations))
