"""Collects the C tests, and keeps the user's settings and processes out of every test."""

import os
import re
import resource
import sys
from pathlib import Path

import pytest

from tests.support.build import BUILD, ROOT
from tests.support.cases import SLOW_DEADLINE_S, CaseFile
from tests.support.criterion import CriterionFile

USERS_SETTING = re.compile(r"(GPUSHIM|SIM|PYTORCH|CUDA_VISIBLE)_\w+|LD_PRELOAD|RANK")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="give the random tests much longer")
    parser.addoption("--outcomes", metavar="FILE", help="append each outcome, for scripts/test")


def pytest_configure(config):
    for name in list(filter(USERS_SETTING.fullmatch, os.environ)):
        del os.environ[name]
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        PYTHONPATH=str(ROOT / "python"),
        MALLOC_PERTURB_="165",
        SOURCE_ROOT=str(ROOT),
        TEST_BUILD=str(BUILD),
        TEST_JOINER=str(BUILD / "tests/unit/flush/libjoiner.so"),
    )
    # Criterion lets findings pass unless they end the process.
    os.environ.setdefault("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1")
    for tool in "ASAN", "TSAN":
        os.environ.setdefault(f"{tool}_OPTIONS", "halt_on_error=1:abort_on_error=1:handle_sigill=1")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if config.option.outcomes and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Outcomes(config.option.outcomes))


def pytest_collect_file(file_path, parent):
    if file_path.match("*_test.c"):
        return CriterionFile.from_parent(parent, path=file_path)
    if file_path.suffix == ".c" and re.search(
        r"(?m)^[A-Z_]*(CASE|SCENARIO)\(", file_path.read_text()
    ):
        return CaseFile.from_parent(parent, path=file_path)
    return None


def pytest_collection_modifyitems(items):
    """The slow tests start first, so that none runs alone at the end."""

    def is_slow(item):
        deadline = item.get_closest_marker("timeout")
        return bool(deadline) and deadline.args[0] >= SLOW_DEADLINE_S

    items.sort(key=is_slow, reverse=True)


@pytest.fixture(autouse=True)
def own_runtime_folder(tmp_path_factory, monkeypatch):
    """gpushim processes find each other through this folder."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))


class Outcomes:
    """Writes lines of OUTCOME NAME. The runs of a case share its name."""

    def __init__(self, path):
        self.path = path

    def write(self, report):
        name = re.sub(r"(\.c::\w+)\[.*", r"\1", report.nodeid)
        name = re.sub(r"@[\w.]+$", "", name)  # the group that xdist ran it in
        with open(self.path, "a") as file:
            print(report.outcome, name, file=file)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.write(report)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.write(report)
