"""The chart of a step."""

import pytest
from gpushim.chart import Axis
from gpushim.paging import paging_data
from gpushim.series import ROWS_MAX
from gpushim.trace import PAGING, read_trace
from traces import GIB, SAMPLE, Writer, paged


def data_of(path):
    trace = read_trace(path)
    return paging_data(trace.devices[0], Axis(0, trace.last_time), 600)


def sampled(path, rows):
    writer = Writer()
    for time, counters in rows:
        writer.event(time, "paging", "C", **{**dict.fromkeys(PAGING, 0), "away": GIB, **counters})
    return writer.save(path)


@pytest.mark.parametrize("steps", [8, ROWS_MAX // 100 + 50])
def test_one_whole_step_is_shown_from_its_start_however_long_the_job(tmp_path, steps):
    data = data_of(paged(tmp_path / "t.json", steps))
    assert (data["steps"], data["seconds"], len(data["times"])) == (1, 0.4, 101)
    assert [data["away"][i] for i in (0, 50, 100)] == [0, 4 * GIB, 0]
    assert data["to_host"][:100] == pytest.approx(50 * [20 * GIB] + 50 * [0], rel=1e-6)
    assert data["to_card"][:100] == pytest.approx(50 * [0] + 50 * [20 * GIB], rel=1e-6)


def test_a_wait_is_drawn_over_the_time_that_it_took(tmp_path):
    data = data_of(paged(tmp_path / "t.json"))
    assert data["stalled"][:100] == 75 * [0] + 25 * [100]
    assert data["reading"][:100] == 75 * [5] + 25 * [0]


def test_short_steps_are_shown_together(tmp_path):
    rows = [(time, {"steps": time // 20_000}) for time in range(0, 10**6, 4000)]
    data = data_of(sampled(tmp_path / "t.json", rows))
    assert (data["steps"], data["seconds"]) == (5, 0.1)


def test_a_silence_has_no_traffic_and_a_job_without_steps_is_shown_whole(tmp_path):
    data = data_of(sampled(tmp_path / "t.json", [(0, {}), (400_000, {"to_card": 4000})]))
    assert (data["steps"], data["to_card"][:100]) == (0, 99 * [0] + [10**6])


def test_there_is_no_chart_without_data_on_the_host_or_without_time(tmp_path):
    assert data_of(SAMPLE) is None
    assert data_of(sampled(tmp_path / "t.json", [(0, {"away": 0}), (9000, {"away": 0})])) is None
    assert data_of(sampled(tmp_path / "t.json", [(5, {"steps": n}) for n in range(9)])) is None
