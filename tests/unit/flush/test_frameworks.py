"""Gives each case of frameworks.py an interpreter of its own."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.build import BUILD, is_sanitized
from tests.support.processes import run

SCRIPT = Path(__file__).with_name("frameworks.py")
READINESS = SCRIPT.with_name("readiness.py")


@pytest.mark.timeout(60)
@pytest.mark.skipif(is_sanitized(), reason="the interpreter has no sanitizer")
@pytest.mark.parametrize("name", re.findall(r"@case\ndef (\w+)", SCRIPT.read_text()))
def test_in_python(name, tmp_path):
    variables = {
        "TEST_HOOKS": BUILD / "tests/unit/flush/libflush-hooks.so",
        "TEST_RELAY": BUILD / "tests/unit/flush/libcudart.so",
        "TEST_SITE": tmp_path,
    }
    run(sys.executable, "-B", SCRIPT, name, env=os.environ | variables)


@pytest.mark.parametrize("name", runpy.run_path(str(READINESS))["PROGRAMS"])
def test_readiness(name):
    run(sys.executable, "-B", READINESS, name)
