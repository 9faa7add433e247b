"""Programs that use gpushim.h, and are not linked to the library."""

import pytest

from tests.support.build import BUILD, is_sanitized, programs
from tests.support.processes import run

HERE = BUILD / "tests/unit/flush"
PRELOAD = f"LD_PRELOAD={HERE}/libflush-hooks.so"
pytestmark = pytest.mark.skipif(is_sanitized(), reason="a sanitizer's runtime must come first")


@pytest.fixture(params=["pie", "fixed", "cpp"])
def program(request):
    path = HERE / f"program-{request.param}"
    if request.param == "cpp" and path not in programs():
        pytest.skip("there is no C++ compiler")
    return path


def test_without_the_library(program):
    run(program)


def test_preloaded(program):
    run("env", PRELOAD, program, "active")


def test_with_the_hooks_off():
    run("env", PRELOAD, "GPUSHIM_MODE=off", HERE / "program-pie")
