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


def pattern_for(program, names):
    """A long pattern costs Criterion more than the tests do, so a whole suite gets a wildcard."""
    partial = {suite for suite, name, _ in tests_in(program) if f"{suite}/{name}" not in names}
    suites = {name: name.partition("/")[0] for name in names}
    choices = {name if suite in partial else f"{suite}/*" for name, suite in suites.items()}
    return f"@({'|'.join(sorted(choices))})"


@cache
def run_together(program, names):
    """Each test gets a process from Criterion, whose own start takes longer than most of them."""
    with tempfile.TemporaryDirectory(prefix="gpushim-unit-") as folder:
        # A test may load stand-ins that were built beside its program.
        own = {"XDG_RUNTIME_DIR": folder, "LD_LIBRARY_PATH": str(program.parent)}
        command = [program, "--filter", pattern_for(program, names), "--jobs=1", "--tap=-"]
        return run(*command, status=None, env=os.environ | own)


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
        self.add_marker(pytest.mark.xdist_group(self.path.stem))

    def runtest(self):
        names = tuple(item.name for item in self.session.items if item.parent is self.parent)
        ended = run_together(self.program, names)
        lines = rf"^(ok|not ok) - {self.name.replace('/', '::')}\b(.*)(\n .*)*"
        verdict = re.search(lines, ended.out, re.MULTILINE)
        ended.require(verdict, f"Criterion did not run it\n{ended.err}")
        ended.require(verdict[1] == "ok", f"{verdict[0]}\n{ended.err}")
        # A bad status that no test owns up to fails them all.
        ended.require(not ended.status or "\nnot ok" in ended.out, f"a bad status\n{ended.err}")
        if "SKIP" in verdict[2]:
            pytest.skip(verdict[2])
