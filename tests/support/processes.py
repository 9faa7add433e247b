"""Runs programs so that none of their processes outlives the test."""

import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass

import pytest

SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Ended:
    status: int
    out: str
    err: str

    def require(self, condition, fault):
        if not condition:
            pytest.fail(fault, pytrace=False)

    def require_status(self, expected=0):
        how = signal.strsignal(-self.status) if self.status < 0 else f"status {self.status}"
        self.require(self.status == expected, f"it ended with {how}")


def read_and_show(file):
    """pytest shows what a test printed if it fails, or runs past its deadline."""
    file.seek(0)
    text = file.read().decode(errors="replace")
    print(text[-SHOWN_CHARACTERS:], end="")
    return text


def run(*command, status=0, **keywords):
    """Any status is accepted if `status` is None. The keywords are those of Popen."""
    with tempfile.TemporaryFile("a+b") as out, tempfile.TemporaryFile("a+b") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        process = subprocess.Popen(command, start_new_session=True, **streams, **keywords)
        try:
            # It stays unreaped until its group is gone, so that the id cannot be another's.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            ended = Ended(process.wait(), read_and_show(out), read_and_show(err))
    if status is not None:
        ended.require_status(status)
    return ended


class ProgramTest(pytest.Item):
    """A test whose code is in a program, so that Python's stack says nothing about its failure."""

    def repr_failure(self, excinfo):
        if isinstance(excinfo.value, pytest.fail.Exception):
            return excinfo.value.msg
        return super().repr_failure(excinfo)

    def reportinfo(self):
        return self.path, 0, self.name
