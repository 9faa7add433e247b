"""Within the stated limits memory is bounded. Past them a file is refused, or read no further."""

import gzip
import tracemalloc
from pathlib import Path

import pytest
from gpushim.events import EVENT_BYTES_MAX, EVENTS_MAX
from gpushim.page import render_page
from gpushim.series import ROWS_MAX, Series
from gpushim.trace import TraceError, read_trace
from traces import MIB, SAMPLE, training

HEADER, *EVENTS = SAMPLE.read_bytes().splitlines(keepends=True)


def test_an_endless_file_is_refused():
    with pytest.raises(TraceError, match="is not a gpushim trace"):
        read_trace(Path("/dev/zero"))


@pytest.mark.parametrize(
    "damage",
    [
        b'"' + b"P" * 8 * EVENT_BYTES_MAX + b'",',
        b"[" * 500_000,
        b"\0" * 9,
        b"9" * 5000 + b"x",
        b"1e" + b"9" * 30 + b"x",
    ],
    ids=["long", "deep", "zeros", "digits", "exponent"],
)
def test_reading_stops_at_damage_and_says_where(tmp_path, damage):
    path = tmp_path / "t.json"
    path.write_bytes(b"".join([HEADER, *EVENTS[:5], damage, *EVENTS[5:]]))
    trace = read_trace(path)
    assert list(trace.devices[0].block_changes) == [64 * MIB, 32 * MIB]
    assert "damaged after event" in render_page([trace])


def test_too_many_events_are_refused_before_they_are_parsed(tmp_path):
    path = tmp_path / "t.json.gz"
    path.write_bytes(gzip.compress(HEADER) + gzip.compress(b'{"ph":"i"},' * 101_000) * 100)
    with pytest.raises(TraceError, match=f"more than {EVENTS_MAX:,} events.*GPUSHIM_TRACE_MAX"):
        read_trace(path, progress=pytest.fail)


def test_too_many_rescues_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("gpushim.trace.RECLAIMS_MAX", 2)
    with pytest.raises(TraceError, match="more than 2 steps, rescues and failures"):
        read_trace(training(tmp_path / "t.json"))


def test_many_samples_are_thinned_without_losing_an_extreme():
    series = Series(("level",))
    for time in range(3 * ROWS_MAX):
        series.add([time, {777: 900, 778: 0}.get(time, 100 + time % 7)])
    columns = series.columns()
    assert len(columns["time"]) <= ROWS_MAX
    assert (columns["level"].min(), columns["level"].max()) == (0, 900)
    assert columns["time"][-1] == 3 * ROWS_MAX - 1


def test_an_event_takes_under_40_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("gpushim.page.get_plotlyjs", lambda: "")
    monkeypatch.setattr("gpushim.timeline.BLOCKS_AT_ONCE", 1000)
    monkeypatch.setattr("gpushim.timeline.POINTS_KEPT", 20)
    peaks = []
    for layers in 1, 10_000, 30_000:
        path = training(tmp_path / "t.json", steps=1, layers=layers)
        tracemalloc.start()
        render_page([read_trace(path)])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 40_000 < 40
