"""Tests of the comparison itself."""

import os
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from tests.support.build import BUILD

RUN = Path(__file__).resolve().parent.parent / "run"
PROGRAM = BUILD / "tests/integration/differential/differential"
WRONG_PRELOAD = PROGRAM.with_name("libwrong_preload.so")
FATAL_PRELOAD = PROGRAM.with_name("libfatal_preload.so")


class Comparison(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.log = Path(folder.name) / "log"

    def run_with(self, status, *arguments, **variables):
        command = [sys.executable, RUN, "--program", PROGRAM, "--stall", "30", *arguments]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def record(self):
        self.run_with(0, "--operations", "5000", "--seed", "7", "--record", self.log)

    def test_answers_do_not_depend_on_timing(self):
        self.record()
        self.assertNotIn("unexpected=", self.log.read_text())
        output = self.run_with(0, "--against", self.log, SIM_EAGER="1")
        self.assertIn("0 unlisted differences in 5000 operations, seed 7", output)

    def test_a_wrong_answer_is_reported_and_a_kept_one_is_named(self):
        output = self.run_with(1, "--operations", "5000", "--library", WRONG_PRELOAD)
        self.assertRegex(output, r"\d+ share:default_pool ipc\n.*ipc=e1.*\n.*ipc=ok")
        self.assertIn("kept on purpose: a memset or copy past", output)
        self.assertNotIn("overrun:", output)

    def test_a_recorded_difference_is_reported(self):
        self.record()
        self.log.write_text(self.log.read_text().replace(" checksum=", " checksum=f", 1))
        self.assertIn("\n1 unlisted", self.run_with(1, "--against", self.log))

    def fatal_program(self):
        program = self.log.with_name("program")
        preload, real = (shlex.quote(os.path.abspath(path)) for path in (FATAL_PRELOAD, PROGRAM))
        program.write_text(
            "#!/bin/sh\nexport ASAN_OPTIONS=verify_asan_link_order=0\n"
            f'LD_PRELOAD={preload} exec {real} "$@"\n'
        )
        program.chmod(0o755)
        return "--program", program

    def test_an_episode_in_which_the_bare_run_crashes_is_replaced(self):
        fatal = (*self.fatal_program(), "--operations", "4500")
        output = self.run_with(0, *fatal, "--record", self.log)
        self.assertIn("dropped an episode: the bare run crashed with signal 9", output)
        self.assertIn("0 unlisted differences in 4500 operations", output)
        self.assertNotIn("\n2000 ", self.log.read_text())
        self.assertIn("\n5499 end_episode", self.log.read_text())
        self.assertIn("in 4500 operations", self.run_with(0, "--against", self.log))
        self.run_with(1, *fatal, "--no-drops")

    def test_an_episode_in_which_the_bare_run_stalls_is_replaced(self):
        arguments = (*self.fatal_program(), "--operations", "3000", "--stall", "2")
        output = self.run_with(0, *arguments, FATAL_STALL="1")
        self.assertRegex(output, r"bare run stalled for \d+ s in operation 2000")
        self.assertIn("0 unlisted differences in 3000 operations", output)

    def test_a_preloaded_crash_fails_and_the_next_episode_is_compared(self):
        output = self.run_with(1, "--operations", "5000", "--library", FATAL_PRELOAD)
        self.assertIn("FAILURE: the preloaded run crashed with signal 9 in operation 2000", output)
        self.assertIn("0 unlisted differences in 4000 operations", output)

    def test_the_time_cap_reports_what_was_compared(self):
        output = self.run_with(0, "--operations", "1000000000", "--seconds", "8")
        self.assertIn("used up its share of --seconds", output)
        self.assertRegex(output, r"0 unlisted differences in \d+000 operations")

    def test_a_short_record_is_refused(self):
        self.record()
        self.log.write_text("\n".join(self.log.read_text().splitlines()[:11]))
        self.assertIn("10 of its 5000", self.run_with(2, "--against", self.log))

    def test_a_library_that_does_not_load_is_no_pass(self):
        self.log.write_text("not a library")
        output = self.run_with(2, "--operations", "10", "--library", self.log)
        self.assertIn("did not load the library", output)

    def test_a_run_that_fails_is_no_pass(self):
        output = self.run_with(2, "--operations", "10", CUDA_VISIBLE_DEVICES="")
        self.assertIn("cuInit(0) failed", output)
