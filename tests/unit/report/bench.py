"""The report's time and memory on MILLIONS of events (1). docs/report.md has the command."""

import os
import sys
import tempfile
import time
from pathlib import Path

from traces import training

with tempfile.TemporaryDirectory() as folder:
    path, page = Path(folder) / "trace.json", Path(folder) / "page.html"
    # The repeats go back in time, which is the worst case for memory.
    start, *body, end = training(path, steps=10, layers=500).read_bytes().splitlines(True)
    repeats = int(float(sys.argv[1] if sys.argv[1:] else 1) * 1e6 - 2) // len(body)
    with path.open("wb") as file:
        file.writelines([start, *[b"".join(body)] * repeats, end])
    began = time.monotonic()
    command = [sys.executable, "-m", "gpushim.report", path, "-o", page]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    assert status == 0
    print(
        f"{repeats * len(body) + 2:,} events: {time.monotonic() - began:.0f} s, "
        f"{usage.ru_maxrss >> 10} MiB, a page of {page.stat().st_size / 1e6:.1f} MB"
    )
