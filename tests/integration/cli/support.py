"""A copy of the command beside a stand-in library, laid out like a build folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from tests.support import build

COMMAND = build.BUILD / "cli/gpushim"
JOB = str(build.BUILD / "tests/integration/cli/job")
STAND_IN = build.BUILD / "tests/integration/cli/libstand-in.so"
DRIVER_FOLDER = str(build.DRIVER_FOLDER)
NVML_FOLDER = str(build.BUILD / "tests/unit/observe")
SOURCE_ROOT = build.ROOT
DEADLINE = 30


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.folder)
        self.scratch = self.folder / "tmp"
        self.scratch.mkdir()
        self.install("prefix")
        self.environment = {
            "PATH": os.environ["PATH"],
            "TMPDIR": str(self.scratch),
            "XDG_RUNTIME_DIR": str(self.folder),
            # The stand-in has no sanitizer, and is preloaded into programs that may have one.
            "ASAN_OPTIONS": "verify_asan_link_order=0:abort_on_error=1",
            "UBSAN_OPTIONS": "halt_on_error=1",
        }

    def install(self, name):
        self.command = self.folder / name / "cli/gpushim"
        self.library = self.folder / name / "libgpushim.so"
        self.command.parent.mkdir(parents=True)
        shutil.copy(COMMAND, self.command)
        shutil.copy(STAND_IN, self.library)

    def start(self, *command, env=(), **keywords):
        process = subprocess.Popen(
            command,
            env={**self.environment, **dict(env)},
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="surrogateescape",
            **{"preexec_fn": os.setpgrp, **keywords},
        )
        self.addCleanup(self.stop, process)
        return process

    @staticmethod
    def stop(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.__exit__(None, None, None)

    def gpushim(self, *arguments, status=0, stdin="", **keywords):
        process = self.start(self.command, *arguments, **keywords)
        out, err = process.communicate(stdin, timeout=DEADLINE)
        self.assertEqual(process.returncode, status, out + err)
        return out, err
