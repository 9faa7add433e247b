"""The statistics and trace files, as whole processes write them."""

import json
import os
import resource
import socket
import subprocess
import tempfile
import unittest
from itertools import pairwise
from pathlib import Path

from tests.support.build import BUILD

SAMPLES = Path(__file__).resolve().parent / "samples"
WRITER = str(BUILD / "tests/unit/observe/observe-writer")
BOTH = {"GPUSHIM_STATS": "s.json", "GPUSHIM_TRACE": "t.json"}
PAIRS = 20000


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return shape(value[0])
    return type(value).__name__


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def load_unfinished(path):
    return json.loads(path.read_text(encoding="utf-8").rstrip(",\n") + "]")


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, command, size_limit=None, stdout=subprocess.PIPE, **variables):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

        kept = {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}
        return subprocess.Popen(
            [WRITER, *command.split()] if isinstance(command, str) else command,
            cwd=self.folder,
            env={**kept, **variables},
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=limit if size_limit else None,  # noqa: PLW1509 (no threads here)
        )

    def finish(self, process, status=0, warnings=0):
        _, log = process.communicate("\n", timeout=60)
        self.assertEqual((process.returncode, log.count("\n")), (status, warnings), log)
        return log

    def write(self, command, status=0, warnings=0, **variables):
        return self.finish(self.start(command, **variables), status, warnings)

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())

    def assert_writers(self, count):
        stats = {load(path)["pid"] for path in self.folder.glob("s*")}
        traces = {load(path)[0]["pid"] for path in self.folder.glob("t*")}
        self.assertEqual((len(stats), len(self.names())), (count, 2 * count), self.names())
        self.assertEqual(stats, traces)


class Formats(Case):
    def test_no_option_no_file(self):
        self.write("open story oom close")
        self.assertEqual(self.names(), [])

    def test_both_still_look_like_their_samples(self):
        self.write("open story close", RANK="0", **BOTH)
        stats, sample = load(self.folder / "s.json"), load(SAMPLES / "stats-v1-cost.json")
        self.assertEqual(shape(stats), shape(sample))
        self.assertEqual((stats["version"], stats["devices"]), (1, sample["devices"]))
        trace, sample = load(self.folder / "t.json"), load(SAMPLES / "trace-v1-cost.json")
        self.assertEqual(list(map(shape, trace)), list(map(shape, sample)))
        self.assertEqual([e["args"] for e in trace[2:]], [e["args"] for e in sample[2:]])
        self.assertEqual(trace[0]["args"]["version"], 1)

    def test_all_that_was_released_is_still_there(self):
        self.write("open story close", RANK="0", **BOTH)
        stats, trace = load(self.folder / "s.json"), load(self.folder / "t.json")
        for release in "v1", "v1-moves":
            sample = load(SAMPLES / f"stats-{release}.json")
            self.assertEqual(list(stats), list(sample))
            for new, old in zip(stats["devices"], sample["devices"]):
                self.assertEqual(list(new.items())[: len(old)], list(old.items()))
            later = iter(trace[2:])
            for old in load(SAMPLES / f"trace-{release}.json")[2:]:
                new = next(event for event in later if event["name"] == old["name"])
                self.assertLessEqual(old["args"].items(), new["args"].items())

    def test_the_trace_is_in_the_trace_event_format(self):
        self.write("open story close", **BOTH)
        self.assertEqual((self.folder / "t.json").read_bytes()[:3], b'[{"')
        events = load(self.folder / "t.json")
        self.assertEqual({event["ph"] for event in events}, set("iMCX"))
        for event in events:
            types = [shape(event[key]) for key in ("name", "ts", "pid", "tid")]
            self.assertEqual(types, ["str", "float", "int", "int"])
            self.assertEqual("dur" in event, event["ph"] == "X")
            if event["ph"] == "C":
                self.assertEqual(set(shape(event["args"]).values()), {"int"})

    def test_any_command_line_stays_text(self):
        self.write([WRITER, "open", "close", b'"\\\n\xff</script>', "", "é" * 5000], **BOTH)
        for header in load(self.folder / "s.json"), load(self.folder / "t.json")[0]["args"]:
            self.assertEqual(header["command"][3:5], ['"\\\n\ufffd</script>', ""])

    def test_a_failure_is_on_disk_before_a_kill(self):
        self.write("open churn story oom die", status=-9, **BOTH)
        self.assertEqual(load(self.folder / "s.json")["reason"], "out_of_memory")
        self.assertEqual(load_unfinished(self.folder / "t.json")[-1]["name"], "failure")

    def test_threads_lose_no_event(self):
        self.write("open threads close", **BOTH)
        events = load(self.folder / "t.json")
        expected = [(name, n) for n in range(1, PAIRS + 1) for name in ("allocate", "free")]
        for track in range(1, 5):
            own = [e for e in events if e["tid"] == track and e["name"] != "rescue"]
            self.assertTrue([(e["name"], e["args"]["bytes"]) for e in own] == expected)
            self.assertTrue(all(a["ts"] <= b["ts"] for a, b in pairwise(own)))

    def test_the_cap_is_kept_and_announced(self):
        log = self.write("open threads close", warnings=1, GPUSHIM_TRACE_MAX="1M", **BOTH)
        self.assertIn("cap of 1.0 MiB", log)
        self.assertIn((self.folder / "t.json").stat().st_size, range(2**20 - 1024, 2**20 + 1))
        events = load(self.folder / "t.json")
        self.assertEqual((events[0]["args"]["cap"], events[-1]["args"]["reason"]), (2**20, "cap"))


class Names(Case):
    def test_a_process_replaces_its_own_statistics(self):
        self.write("open oom chdir oom close", **BOTH)
        self.assertEqual(self.names(), ["s.json", "t.json"])
        self.assertEqual(load(self.folder / "s.json")["reason"], "exit")

    def test_a_later_run_replaces_an_earlier_one(self):
        for run in range(5):
            self.write(f"open close {run}", **BOTH)
        self.assert_writers(1)
        self.assertEqual(load(self.folder / "s.json")["command"][-1], "4")

    def test_processes_that_run_together_keep_their_files(self):
        processes = [self.start("open await close", **BOTH) for _ in range(8)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.write("\n")
            process.stdin.flush()
        for process in processes:
            process.stdin.close()
            process.stdin = None
            self.assertEqual(process.communicate(timeout=60), ("", ""))
        self.assert_writers(8)

    def test_a_launchers_children_keep_their_files_even_in_turn(self):
        script = '"$0" open close; "$0" open close; "$0" open close; exit'
        self.write(["/bin/sh", "-c", script, WRITER], **BOTH)
        self.assert_writers(3)

    def test_ranks_get_their_own_names_in_every_run(self):
        for rank in "012012":
            self.write("open close", RANK=rank, GPUSHIM_STATS="s.json")
        self.assertEqual(self.names(), ["s.json", "s.rank1.json", "s.rank2.json"])

    def test_a_rank_in_the_pattern_is_not_added_again(self):
        self.write("open close", RANK="3", GPUSHIM_STATS="s%q{RANK}.json")
        self.assertEqual(self.names(), ["s3.json"])

    def test_a_rank_that_the_program_sets_after_start_up_counts(self):
        for pattern in "s.json", "s%q{RANK}.json":
            self.write("open rank close", GPUSHIM_STATS=pattern)
        self.assertEqual(self.names(), ["s.rank3.json", "s3.json"])

    def test_forked_children_keep_their_files(self):
        self.write("open churn child child close", **BOTH)
        self.assert_writers(3)
        lengths = {path.name: len(load(path)) for path in self.folder.glob("t*")}
        self.assertGreater(lengths.pop("t.json"), 2 * PAIRS)
        self.assertLess(max(lengths.values()), 20)

    def test_a_link_is_followed(self):
        (self.folder / "target").touch()
        (self.folder / "s.json").symlink_to("target")
        self.write("open close", GPUSHIM_STATS="s.json")
        self.assertEqual(load(self.folder / "target")["reason"], "exit")

    def test_a_pipe_is_written_to(self):
        output, _ = self.start("open close", GPUSHIM_STATS="/dev/stdout").communicate(timeout=60)
        self.assertEqual(json.loads(output)["format"], "gpushim-stats")


class Streams(Case):
    def test_a_burst_waits_for_the_reader(self):
        process = self.start("open churn close", GPUSHIM_TRACE="/dev/stdout")
        output, log = process.communicate(timeout=60)
        self.assertEqual(log, "")
        self.assertGreater(len(json.loads(output)), 2 * PAIRS)

    def test_a_reader_that_stalls_is_given_up(self):
        for path, warnings in ("/dev/stdout", 1), ("/dev/stderr", 0):
            with (
                self.subTest(path),
                self.start("open threads close", GPUSHIM_TRACE=path) as process,
            ):
                self.assertEqual(process.wait(timeout=30), 0)
                self.assertEqual(process.stderr.read().count("nobody is reading"), warnings)

    def shell(self, script, **keywords):
        return self.write(["/bin/sh", "-c", script, WRITER], **keywords)

    def test_a_closed_stdout_does_not_become_the_trace(self):
        self.shell('"$0" open await close >&-', **BOTH)
        self.assertEqual(load(self.folder / "t.json")[-1]["args"]["reason"], "exit")

    def test_a_redirected_stream_keeps_what_both_write(self):
        for variable in *BOTH, "GPUSHIM_LOG_FILE":
            for path in "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1":
                script = '{ echo first; "$0" open close; echo the last word; } >log'
                variables = {"GPUSHIM_LOG": "info", "GPUSHIM_TRACE": "t", variable: path}
                self.shell(script, warnings=int(variable in BOTH), **variables)
                text = (self.folder / "log").read_text()
                self.assertRegex(text, r"(?s)\Afirst\n.*gpushim.*\nthe last word\n\Z")

    def start_on_socket(self):
        ours, theirs = socket.socketpair()
        self.addCleanup(ours.close)
        self.addCleanup(theirs.close)
        process = self.start("open churn close", stdout=theirs, GPUSHIM_TRACE="/dev/stdout")
        return process, ours, theirs

    def test_a_socket_is_written_to(self):
        process, ours, theirs = self.start_on_socket()
        theirs.close()
        with ours.makefile() as reader:
            output = reader.read()
        self.finish(process)
        self.assertGreater(len(json.loads(output)), 2 * PAIRS)

    def test_a_socket_that_stalls_is_given_up_and_keeps_its_flags(self):
        process, _, theirs = self.start_on_socket()
        self.assertIn("nobody is reading", self.finish(process, warnings=1))
        self.assertTrue(os.get_blocking(theirs.fileno()))

    def test_the_name_of_a_closed_stream_is_no_file_to_create(self):
        log = self.shell('"$0" open close 9>&-', warnings=1, GPUSHIM_STATS="/dev/fd/9")
        self.assertIn("Bad file descriptor", log)


class Trouble(Case):
    def test_a_bad_path_gets_one_warning(self):
        (self.folder / "folder").mkdir()
        os.mkfifo(self.folder / "unread")
        causes = {
            "missing/file": "No such file",
            "folder": "Is a directory",
            "unread": "No such device",
            "%q{UNSET}": "not set",
            "x" * 300: "too long",
        }
        for variable in BOTH:
            for path, cause in causes.items():
                log = self.write("open open story oom oom close", warnings=1, **{variable: path})
                self.assertIn(f'{variable}="{path}"', log)
                self.assertIn(cause, log)
        self.assertEqual(self.names(), ["folder", "unread"])

    def test_a_disk_that_fills_leaves_a_readable_trace(self):
        self.write("open threads close", warnings=1, size_limit=1_000_000, **BOTH)
        self.assertGreater(len(load_unfinished(self.folder / "t.json")), 1000)

    def test_a_full_disk_leaves_the_old_files(self):
        self.write("open close", **BOTH)
        self.write("open oom close", warnings=2, size_limit=100, **BOTH)
        self.assert_writers(1)

    def test_a_reused_descriptor_is_not_written_to(self):
        log = self.write("open take story close", warnings=1, **BOTH)
        self.assertIn("the program closed the file", log)
        self.assertEqual((self.folder / "own").read_bytes(), b"")
