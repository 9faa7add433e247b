"""What the page says, as a reader sees it."""

import html
import re

from gpushim.chart import Axis, chart_data
from gpushim.page import render_page
from gpushim.timeline import build_timeline, find_peak
from gpushim.trace import read_trace
from traces import GIB, SAMPLE, Writer, diagnosed, paged, training


def words(*paths):
    body = render_page([read_trace(path) for path in paths]).split("</noscript>", 1)[1]
    shown = re.sub("<script.*?</script>|<[^>]*>", " ", body.split("<footer>", 1)[0])
    return " ".join(html.unescape(shown).split())


def test_the_last_diagnosis_and_its_cures_come_before_every_panel(tmp_path):
    page = words(training(tmp_path / "0.json"), diagnosed(tmp_path / "1.json"))
    assert page.startswith(
        "Out of memory Rank 0, device 0, at 14.50 s The data does not fit: it is 2.0 GiB over. "
        "Cures, fastest first gpushim run --fit -- python 'a b.py' gpushim run --spill 4G"
    )
    assert "An earlier one" not in page


def test_the_tables_say_what_held_the_memory_and_where(tmp_path):
    page = words(diagnosed(tmp_path / "t.json"))
    for answer in (
        "Holders at the last failure (14.50 s) train.py:41 9 × 9.0 GiB",
        "Holders at the peak (14.00 s) train.py:41 8 × 8.0 GiB model.py:7 2 × 2.0 GiB",
        "Tensors 10.5 GiB 10.5 GiB The framework's cache 3.5 GiB 3.5 GiB",
        "On the card 12.0 GiB 12.0 GiB In host memory 2.0 GiB 2.0 GiB",
        "Held by others 4.0 GiB 4.0 GiB Free on the card 0 B 0 B",
        "least room beside others 12.0 GiB",
        "Moved, both ways 2.0 GiB Paused 270.0 ms, 2% of the run Pauses 2, the longest 140.0 ms",
    ):
        assert answer in page


def test_the_chart_has_the_room_the_tensors_and_the_pauses(tmp_path):
    trace = read_trace(diagnosed(tmp_path / "t.json"))
    device = trace.devices[0]
    timeline = build_timeline(device, trace.last_time)
    peak = find_peak(device, trace.libraries, timeline)
    data = chart_data(device, timeline, peak, Axis(0, trace.last_time), 1)
    assert data["room"]["sizes"] == 5 * [15 * GIB] + 10 * [12 * GIB]
    assert data["tensors"]["sizes"][3] == 3 * GIB
    assert data["pauses"] == [[14, 14.14], [13, 13.13]]


def test_the_room_beside_others_is_shown_only_if_it_was_below_the_limit(tmp_path):
    def page(limit):
        writer = Writer()
        writer.event(0, "device", name="Made-up Card", uuid="", total=16 * GIB, limit=limit)
        writer.block(1e6, GIB)
        writer.event(1e6, "card", "C", free=11 * GIB, others=4 * GIB)
        return words(writer.save(tmp_path / "t.json"))

    assert "least room beside others 12.0 GiB" in page(14 * GIB)
    assert "least room" not in page(2 * GIB)


def test_the_cost_comes_first_and_a_killed_job_still_has_its_figures(tmp_path):
    assert words(paged(tmp_path / "t.json")).startswith(
        "What host memory cost Rank 0 The answer. The advice Rank 0"
    )
    page = words(paged(tmp_path / "t.json", text=""))
    assert "peak need 20.0 GiB host memory taken 6.0 GiB waited for the bus 30%" in page
    assert "measured 800.0 ms, 25% of the run Reading in place, estimated 160.0 ms, 5% of" in page
    assert "Paused" not in page


def test_every_released_trace_opens_whole():
    samples = sorted(SAMPLE.parent.glob("trace-*.json"))
    assert len(samples) >= 3
    for sample in samples:
        assert read_trace(sample).damaged_events == 0
        assert "PyTorch 64.0 MiB" in words(sample)


def test_an_old_trace_claims_nothing_that_it_did_not_record():
    page = words(SAMPLE)
    assert "PyTorch 64.0 MiB" in page
    assert not re.search("Out of memory|ensors|others|Holders|Moved", page)


def test_a_trace_that_ends_before_its_first_sample_gives_no_sampled_peak(tmp_path):
    writer = Writer()
    writer.block(1, GIB)
    assert "peak live 1.0 GiB allocations 1 " in words(writer.save(tmp_path / "t.json"))


def test_a_much_later_sample_does_not_stand_for_the_peak(tmp_path):
    writer = Writer()
    writer.event(0, "framework", "C", tensors=3 * GIB, cache=0)
    writer.block(9e6, 4 * GIB)
    writer.event(10e6, "framework", "C", tensors=GIB, cache=0)
    assert "At the peak Tensors 3.0 GiB" in words(writer.save(tmp_path / "t.json"))
