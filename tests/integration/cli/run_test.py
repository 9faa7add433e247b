import ctypes
import os
import shlex
import signal
import sys
import time
from itertools import takewhile
from pathlib import Path

from support import DEADLINE, JOB, CommandTest

PR_SET_CHILD_SUBREAPER = 36

# Real-time signals queue up, so a repeat cannot merge with the first.
COUNTED = signal.SIGRTMIN + 3
COUNT_SIGNALS = f"""
import os, signal, sys
wanted = {{{int(COUNTED)}, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1}}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
if sys.argv[1:]:
    os.setpgrp()
print(os.getpid(), flush=True)
while info := signal.sigtimedwait(wanted, {DEADLINE}):
    print(info.si_signo, flush=True)
"""


def stat_fields(pid):
    """Those after the command's name, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def state(pid):
    fields = stat_fields(pid)
    return fields[0] if fields else "Z"


def parent(pid):
    fields = stat_fields(pid)
    return int(fields[1]) if fields else None


def wait_until(condition):
    until = time.monotonic() + DEADLINE
    while not condition() and time.monotonic() < until:
        time.sleep(0.01)


class Flags(CommandTest):
    def test_flags_become_variables_and_outrank_them(self):
        flags = ["--limit", "8 GiB", "--drain-timeout=5s", "--stats", "a=%p.json"]
        out, _ = self.gpushim("run", *flags, "env", env={"GPUSHIM_LIMIT": "1G"})
        self.assertEqual(
            sorted(line for line in out.splitlines() if line.startswith("GPUSHIM_")),
            ["GPUSHIM_DRAIN_TIMEOUT=5s", "GPUSHIM_LIMIT=8 GiB", "GPUSHIM_STATS=a=%p.json"],
        )

    def test_fit_is_a_mode(self):
        for flags in [
            ["--fit"],
            ["--fit", "--mode", "FIT"],
            ["--mode=fit", "--fit", "--"],
            ["--mode", "off", "--mode", "fit", "--fit"],
        ]:
            out, err = self.gpushim("run", *flags, "env", env={"GPUSHIM_MODE": "off"})
            self.assertIn("GPUSHIM_MODE=fit", out.splitlines())
            self.assertNotIn("the mode is off", err)

    def test_a_card_that_is_taken_back_implies_no_mode(self):
        for more, modes in [
            ([], []),
            (["--mode", "pool"], ["GPUSHIM_MODE=pool"]),
            (["--fit"], ["GPUSHIM_MODE=fit"]),
        ]:
            out, _ = self.gpushim("run", *more, "--card", "100G", "--card", "none", "env")
            self.assertEqual([line for line in out.splitlines() if "GPUSHIM_MODE=" in line], modes)

    def test_stacks_needs_no_value(self):
        for flags, value in [
            (["--stacks"], "on"),
            (["--stacks", "--"], "on"),
            (["--stacks", "--fit"], "on"),
            (["--stacks", "off"], "off"),
            (["--stacks=auto", "--"], "auto"),
        ]:
            out, _ = self.gpushim("run", *flags, "env")
            self.assertIn(f"GPUSHIM_STACKS={value}", out.splitlines())

    def test_a_bad_flag_or_value_runs_nothing(self):
        for flags, message in [
            (["--fit", "--mode", "pool"], 'cannot go with --mode "pool"'),
            (["--mode=off", "--fit"], 'cannot go with --mode "off"'),
            (["--fit=8G"], "--fit takes no value"),
            (["--limit", "8"], '--limit "8" is not valid'),
            (["--limit", "-1G"], '--limit "-1G" is not valid'),
            (["--spill=1,5G"], '--spill "1,5G" is not valid'),
            (["--mode", "a\nb\x1b"], r'"a\nb\x1b"'),
            (["--trace", "%z"], '--trace "%z" is not valid'),
            (["--limt", "8G"], '"--limt" is not a flag of run; did you mean --limit?'),
            (["-fit"], "did you mean --fit or --fill?"),
            (["--fti"], "did you mean --fit or --fill?"),
            (["--timeout=1s"], "did you mean --drain-timeout?"),
            (["-"], '"-" is not a flag'),
            (["--stats"], "--stats needs a value"),
        ]:
            with self.subTest(flags):
                out, err = self.gpushim("run", *flags, "--", "echo", "ran", status=2)
                self.assertEqual((out, err.count("\n")), ("", 1))
                self.assertIn(message, err)

    def test_a_missing_command_or_last_value(self):
        self.assertIn("no command", self.gpushim("run", "--", status=2)[1])
        self.assertIn("needs a value", self.gpushim("run", "--wait", status=2)[1])


class Transparency(CommandTest):
    def test_arguments_and_input_pass_unchanged(self):
        arguments = ["--limit", "", "a b", "$(x)", "--", "--help", "\udcff"]
        script = 'printf "[%s]" "$@"; cat'
        out, _ = self.gpushim("run", "sh", "-c", script, "sh", *arguments, stdin="in")
        self.assertEqual(out, "".join(f"[{argument}]" for argument in arguments) + "in")

    def test_the_status_passes_unchanged(self):
        self.gpushim("run", "sh", "-c", "exit 42", status=42)
        self.gpushim("run", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
        self.gpushim("run", "sh", "-c", "kill -KILL $$", status=-signal.SIGKILL)
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_a_command_that_cannot_start(self):
        _, err = self.gpushim("run", "no-such-command", status=127)
        self.assertEqual(err, 'gpushim: cannot run "no-such-command": No such file or directory\n')
        self.gpushim("run", str(self.scratch), status=126)

    def test_other_preloads_stay_and_another_copy_goes(self):
        preload = {"LD_PRELOAD": "libm.so.6 /old/libgpushim.so:libdl.so.2"}
        out, _ = self.gpushim("run", "printenv", "LD_PRELOAD", env=preload)
        self.assertEqual(out, f"libm.so.6:libdl.so.2:{self.library}\n")

    def test_a_library_with_blanks_in_its_path_is_still_loaded(self):
        self.install("my [odd]: prefix*")
        out, err = self.gpushim("run", "cat", "/proc/self/maps")
        self.assertIn(str(self.library), out)
        self.assertNotIn("ld.so", err)

    def test_the_mask_the_dispositions_and_the_descriptors_are_the_callers(self):
        def prepare():
            os.setpgrp()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

        for command in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
            bare, _ = self.start(*command, preexec_fn=prepare).communicate()
            self.assertEqual(self.gpushim("run", *command, preexec_fn=prepare)[0], bare)


class Signals(CommandTest):
    def start_counting(self, *arguments):
        self.run_ = self.start(self.command, "run", sys.executable, "-c", COUNT_SIGNALS, *arguments)
        self.child = int(self.run_.stdout.readline())

    def expect(self, number):
        self.assertEqual(self.run_.stdout.readline(), f"{int(number)}\n")

    def expect_no_repeat(self):
        # Signals are taken lowest first, so the second of these rounds follows any repeat.
        for _ in range(2):
            time.sleep(0.1)
            self.run_.send_signal(signal.SIGUSR1)
            self.expect(signal.SIGUSR1)

    def await_state(self, pid, states):
        wait_until(lambda: state(pid) in states)
        self.assertIn(state(pid), states)

    def test_signals_to_the_process_are_passed_on(self):
        self.start_counting()
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, COUNTED:
            self.run_.send_signal(number)
            self.expect(number)

    def test_a_signal_to_the_group_arrives_once(self):
        self.start_counting()
        os.killpg(self.run_.pid, COUNTED)
        self.expect(COUNTED)
        self.expect_no_repeat()
        self.run_.send_signal(COUNTED)
        self.expect(COUNTED)

    def test_a_signal_to_the_group_follows_a_command_that_left_it(self):
        self.start_counting("leave")
        os.killpg(self.run_.pid, COUNTED)
        self.expect(COUNTED)
        self.expect_no_repeat()

    def test_the_job_stops_and_goes_on(self):
        self.start_counting()
        for send in os.killpg, os.kill:
            send(self.run_.pid, signal.SIGTSTP)
            self.await_state(self.child, "T")
            self.await_state(self.run_.pid, "T")
            send(self.run_.pid, signal.SIGCONT)
            self.expect_no_repeat()

    def test_a_command_that_is_stopped_alone_goes_on_alone(self):
        self.start_counting()
        os.kill(self.child, signal.SIGSTOP)
        self.await_state(self.child, "T")
        os.kill(self.child, signal.SIGCONT)
        self.expect_no_repeat()

    def test_the_command_dies_with_the_process(self):
        self.start_counting()
        self.run_.kill()
        self.assertEqual(self.run_.communicate(timeout=DEADLINE / 2)[0], "")
        self.await_state(self.child, "Z")

    def signal_witness(self, number, resulting_state):
        pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        witness = next(pid for pid in pids if pid != self.child and parent(pid) == self.run_.pid)
        os.kill(witness, number)
        self.await_state(witness, resulting_state)

    def test_signals_pass_after_a_stop_that_only_the_witness_stays_in(self):
        self.start_counting()
        self.signal_witness(signal.SIGSTOP, "T")
        self.expect_no_repeat()

    def test_signals_pass_without_the_witness(self):
        self.start_counting()
        self.signal_witness(signal.SIGKILL, "Z")
        self.expect_no_repeat()

    def test_orphans_are_reaped_as_by_the_first_process_of_a_container(self):
        def adopt_orphans():
            os.setpgrp()
            if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
                os._exit(77)

        script = "for n in 1 2 3; do (sleep 60 >&- 2>&- & echo $!); done; echo; read x; exit 42"
        run = self.start(self.command, "run", "sh", "-c", script, preexec_fn=adopt_orphans)
        orphans = [int(line) for line in takewhile(str.strip, run.stdout)]
        if not orphans and run.wait() == 77:
            self.skipTest("there are no subreapers here")
        self.assertEqual(list(map(parent, orphans)), [run.pid] * 3)
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
        wait_until(lambda: not any(map(parent, orphans)))
        self.assertEqual(list(map(parent, orphans)), [None] * 3)
        run.communicate("\n", timeout=DEADLINE)
        self.assertEqual(run.returncode, 42)


class Summary(CommandTest):
    def test_one_process(self):
        out, err = self.gpushim("run", JOB, "cuda", "hold", "3", "finish")
        line = "gpushim: peak 3.0 GiB, 1 rescue, 0 failures, 1.0 s spent on getting memory back\n"
        self.assertEqual((out, err), ("", line))

    def test_a_job_that_never_ran_out_hears_of_no_rescue_and_no_wait(self):
        _, err = self.gpushim("run", JOB, "cuda", "unrescued", "hold", "3", "finish")
        self.assertEqual(err, "gpushim: peak 3.0 GiB, 0 failures\n")

    def test_the_cost_is_that_of_the_process_that_waited_longest(self):
        job = shlex.quote(JOB)
        script = f"{job} cuda move 2 hold 8 finish & {job} cuda move 6 hold 4 finish & wait"
        _, err = self.gpushim("run", "sh", "-c", script)
        self.assertRegex(err, "needed 6.0 GiB, 150% of the 4.0 GiB .* 6.0 s for the bus, 60% of")

    def test_every_rank_counts_even_one_that_is_killed(self):
        job = shlex.quote(JOB)
        script = f"{job} cuda hold 2 finish & {job} cuda hold 5 die & wait"
        _, err = self.gpushim("run", "--stats", "s.json", "--dir", "/dev/null", "sh", "-c", script)
        self.assertIn(
            "peak 5.0 GiB, 2 rescues, 0 failures, 2.0 s spent on getting memory back", err
        )
        self.assertIn("2 processes used CUDA", err)
        self.assertIn("ended abruptly", err)

    def test_the_summary_comes_when_the_command_dies(self):
        _, err = self.gpushim("run", JOB, "cuda", "hold", "1", "die", status=-signal.SIGKILL)
        self.assertIn("peak 1.0 GiB", err)

    def test_a_nested_run_counts_in_both(self):
        _, err = self.gpushim("run", self.command, "run", JOB, "cuda", "hold", "3", "finish")
        self.assertEqual(err.count("peak 3.0 GiB"), 2)

    def test_a_run_without_figures_says_why(self):
        self.assertIn("no CUDA call was seen", self.gpushim("run", "true")[1])
        self.assertIn("no allocation was recorded", self.gpushim("run", JOB, "cuda")[1])
        self.assertIn("the mode is off", self.gpushim("run", "--mode", "off", "true")[1])
