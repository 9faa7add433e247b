"""`gpushim report`: draws GPUSHIM_TRACE files as one HTML page that works offline."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

PROGRAM = "gpushim report"
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2


def _say(message: str) -> None:
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
    print(f"{PROGRAM}: {shown}", file=sys.stderr, flush=True)


class Progress:
    """Says how much has been read, once a second. Short work stays quiet."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._total = sum(path.stat().st_size for path in paths if path.is_file())
        self._done = 0
        self._due = time.monotonic() + 1
        self.was_shown = False

    def __call__(self, size: int) -> None:
        self._done += size
        if time.monotonic() >= self._due:
            _say(f"reading, {self._done / max(self._total, self._done):.0%}")
            self._due = time.monotonic() + 1
            self.was_shown = True


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=PROGRAM, description="Draw traces as one HTML page that works offline."
    )
    parser.add_argument(
        "traces", metavar="TRACE", nargs="+", type=Path, help="a file that GPUSHIM_TRACE named"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="PAGE",
        type=Path,
        default=Path("gpushim-report.html"),
        help="the page to write (default: %(default)s)",
    )
    return parser.parse_args(arguments)


def _report(paths: list[Path], output: Path) -> int:
    # Imported late, so that --help needs no other package.
    try:
        from gpushim.page import notes_on, render_page
        from gpushim.trace import TraceError, holds_trace, read_trace
    except ModuleNotFoundError as error:
        python = shlex.quote(sys.executable)
        _say(f"{error.name} is not installed; run: {python} -m pip install ijson numpy plotly")
        return EXIT_FAILED
    if holds_trace(output):
        _say(f"{output} is a trace, and the page would replace it; choose another -o")
        return EXIT_BAD_INPUT
    progress = Progress(paths)
    try:
        traces = [read_trace(path, progress) for path in paths]
    except TraceError as error:
        _say(str(error))
        return EXIT_BAD_INPUT
    for trace in traces:
        for note in notes_on(trace):
            _say(f"{trace.path}: {note}")
    if progress.was_shown:
        _say("drawing")
    output.write_text(render_page(traces), encoding="utf-8", errors="replace")
    _say(f"wrote {output}")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse_arguments(arguments)
    try:
        return _report(list(dict.fromkeys(options.traces)), options.output)
    except OSError as error:
        _say(f"cannot use {error.filename or options.output}: {error.strerror}")
        return EXIT_FAILED
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
