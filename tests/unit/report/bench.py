"""Times the report on a million events. docs/report.md has the command."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from traces import training

with tempfile.TemporaryDirectory() as name:
    for ranks in 1, 8, 250:
        folder = Path(name) / str(ranks)
        folder.mkdir()
        paths = [training(folder / f"{r}.json", r % 4, 1000 // ranks, 500) for r in range(ranks)]
        events = sum(path.read_bytes().count(b"\n") for path in paths)
        page = folder / "page.html"
        start = time.monotonic()
        command = [sys.executable, "-m", "gpushim.report", *paths, "-o", page]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        seconds, megabytes = time.monotonic() - start, page.stat().st_size / 1e6
        print(f"{events:,} events in {ranks} traces: {seconds:.1f} s, {megabytes:.1f} MB")
