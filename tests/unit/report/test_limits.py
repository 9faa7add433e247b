"""A trace past its stated limits costs no more than reading it. A hang meets the deadline."""

import tempfile
import unittest
from pathlib import Path

from gpushim.trace import DEVICES_MAX, LINE_MAX, SAMPLED, TraceError, read_trace
from traces import SAMPLE

HEADER, *EVENTS = SAMPLE.read_bytes().splitlines(keepends=True)
ALLOCATION = next(line for line in EVENTS if b'"allocate"' in line)


def read(*lines):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"".join(lines))
        return read_trace(Path(file.name))


class Limits(unittest.TestCase):
    def expect_left_out(self, line):
        trace = read(HEADER, line, *EVENTS)
        self.assertEqual((trace.damaged_lines, trace.end), (1, "exit"))
        self.assertEqual(trace.devices, read(HEADER, *EVENTS).devices)

    def test_an_endless_file_is_refused(self):
        with self.assertRaisesRegex(TraceError, "is not a gpushim trace"):
            read_trace(Path("/dev/zero"))

    def test_a_long_first_line_is_refused(self):
        with self.assertRaisesRegex(TraceError, "first line"):
            read(HEADER.replace(b"node1", b"n" * LINE_MAX), *EVENTS)

    def test_a_long_line_is_left_out(self):
        self.expect_left_out(ALLOCATION.replace(b"PyTorch", b"P" * 8 * LINE_MAX))

    def test_deep_nesting_is_left_out(self):
        self.expect_left_out(b"[" * (LINE_MAX // 2) + b"\n")

    def test_a_device_past_the_last_is_left_out(self):
        self.expect_left_out(ALLOCATION.replace(b'"tid":1,', b'"tid":%d,' % (DEVICES_MAX + 1)))

    def test_repeated_counters_do_not_make_the_search_explode(self):
        counters = b"".join(b'"%b":1,' % name.encode() * 2000 for name in SAMPLED[:-1])
        start = b'{"name":"GPU 0","ph":"C","ts":1.000,"pid":1,"tid":1,"args":{'
        self.expect_left_out(start + counters + b"\n")
