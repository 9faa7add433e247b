"""Makes a pytest item of each Criterion test."""

import os
import re
import subprocess
import tempfile
from functools import cache

import pytest

from tests.support.build import programs
from tests.support.processes import ProgramTest, run


@cache
def tests_in(program):
    """The suite, name and source of each. Criterion lists only the first two."""
    texts = {path: path.read_text() for path in programs()[program] if path.match("*_test.c")}
    tests = []
    for line in subprocess.check_output([program, "--list"], text=True).splitlines():
        if heading := re.fullmatch(r"(\w+): \d+ tests?", line):
            suite = heading[1]
            continue
        name = re.search(r"\w+", line)[0]
        homes = [path for path in texts if re.search(rf"\({suite},\s+{name}\b", texts[path])]
        homes += [path for path in texts if path.name == f"{suite}_test.c"]
        assert homes, f"no *_test.c of {program} holds {suite}/{name}"
        tests.append((suite, name, homes[0]))
    return tests


class CriterionFile(pytest.File):
    def collect(self):
        for program in (path for path, sources in programs().items() if self.path in sources):
            for suite, name, source in tests_in(program):
                if source == self.path:
                    yield CriterionTest.from_parent(self, name=f"{suite}/{name}", program=program)


class CriterionTest(ProgramTest):
    def __init__(self, *, program, **keywords):
        super().__init__(**keywords)
        self.program = program

    def runtest(self):
        with tempfile.TemporaryDirectory(prefix="gpushim-unit-") as folder:
            # A test may load stand-ins that were built beside its program.
            own = {"XDG_RUNTIME_DIR": folder, "LD_LIBRARY_PATH": str(self.program.parent)}
            ended = run(self.program, "--filter", self.name, "--tap=-", env=os.environ | own)
        verdict = re.search(rf"^ok .*{self.name.replace('/', '::')}\b(.*)", ended.out, re.MULTILINE)
        ended.require(verdict, "Criterion did not run it")
        if "SKIP" in verdict[1]:
            pytest.skip(verdict[1])
