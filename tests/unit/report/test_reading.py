import random

import numpy as np
import pytest
from gpushim import trace as trace_module
from gpushim.page import render_page
from gpushim.timeline import Timeline, build_timeline, find_peak, thin
from gpushim.trace import TraceError, read_trace
from gpushim.units import size_text
from traces import MIB, SAMPLE, Writer, training


def timeline_of(path):
    trace = read_trace(path)
    timeline = build_timeline(trace.devices[0], trace.last_time)
    return timeline, find_peak(trace.devices[0], trace.libraries, timeline)


def test_the_sample_of_version_1_is_read():
    trace = read_trace(SAMPLE)
    assert (trace.rank, trace.end, trace.damaged_events) == (0, "exit", 0)
    device = trace.devices[0]
    assert list(device.block_changes) == [64 * MIB, 32 * MIB, -32 * MIB, 16 * MIB]
    assert [(step.name, step.recovered) for step in device.steps] == [("drain", 32 * MIB)]
    assert [rescue.library for rescue in device.rescues] == ['</script>"\\\n\ufffd']
    assert [failure.function for failure in device.failures] == ["cuLaunchKernel"]
    assert timeline_of(SAMPLE)[1].holders == [("PyTorch", 64 * MIB), ("libcublas", 32 * MIB)]


def test_a_trace_cut_at_any_byte_is_read_as_far_as_it_goes(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "cut.json"
    for length in range(whole.index(b"\n") + 1, len(whole)):
        path.write_bytes(whole[:length])
        trace = read_trace(path)
        lines = whole[:length].split(b"\n")
        blocks = sum(b'"address"' in line and b"}}" in line for line in lines)
        assert len(trace.devices[0].block_times) == blocks
        assert (trace.damaged_events, trace.broken_after) == (0, None)
        assert (trace.end is None) == (b'"exit"}}' not in lines[-1] and length < len(whole) - 1)


def test_a_timeline_built_in_parts_is_the_same(tmp_path, monkeypatch):
    path = training(tmp_path / "t.json")
    whole, peak = timeline_of(path)
    monkeypatch.setattr("gpushim.timeline.BLOCKS_AT_ONCE", 7)
    parts, same_peak = timeline_of(path)
    assert np.array_equal(parts.times, whole.times) and np.array_equal(parts.levels, whole.levels)
    assert same_peak == peak


def test_a_sample_is_the_same_in_any_order_of_its_counters(tmp_path):
    counters = {name: i + 1 for i, name in enumerate(Writer().zero_counters)}
    writer = Writer()
    writer.event(9, "GPU 0", "C", **counters)
    writer.event(9, "GPU 0", "C", **dict(reversed(counters.items())))
    samples = read_trace(writer.save(tmp_path / "t.json")).devices[0].samples.rows
    assert list(samples) == 2 * [9, *(counters.get(name, 0) for name in trace_module.SAMPLED)]


def test_a_damaged_event_is_counted_and_left_out(tmp_path):
    writer = Writer()
    writer.block(1, 10)
    writer.lines += ["null", "[[]]", '{"name":"GPU 0","ph":"C","ts":1e999,"args":{}}']
    writer.block(2, 10, device=64)
    writer.block(3, 20)
    trace = read_trace(writer.save(tmp_path / "t.json"))
    assert (list(trace.devices[0].block_changes), trace.damaged_events) == ([10, 20], 4)


def test_any_damage_gives_a_page_or_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr("gpushim.page.get_plotlyjs", lambda: "")
    chance, path, pages = random.Random(1), tmp_path / "damaged.json", 0
    for _ in range(1000):
        data = bytearray(SAMPLE.read_bytes())
        for _ in range(3):
            at = chance.randrange(len(data))
            junk = [b"", b"-", b"9" * 15, b"e99", b'"', b"\\", b"\\ud800", b"\n", b"\xff", b"0"]
            data[at : at + chance.randrange(3)] = chance.choice(junk)
        path.write_bytes(data)
        try:
            pages += "<section>" in render_page([read_trace(path)])
        except TraceError as error:
            assert str(path) in str(error)
    assert pages > 400


def test_a_peak_between_samples_is_exact_even_out_of_order(tmp_path):
    writer = Writer()
    writer.block(1, 100)
    writer.sample(2, live=100, pending=30, idle=20)
    writer.block(4, -900, "libcudnn")
    writer.block(3, 900, "libcudnn")
    writer.sample(5, live=100)
    timeline, peak = timeline_of(writer.save(tmp_path / "t.json"))
    assert (peak.time, peak.live, peak.holders) == (3, 1000, [("libcudnn", 900), ("PyTorch", 100)])
    assert timeline.levels[:, 2].tolist() == [100, 30, 20, 0, 150]
    assert timeline.levels[:, 3].tolist() == [1000, 0, 0, 0, 1000]


@pytest.mark.parametrize("points", [20, 500])
def test_thinning_keeps_peaks_quiet_times_and_the_end(points):
    chance = np.random.default_rng(1)
    times = np.sort(np.append(chance.uniform(0, 10, 5000), chance.uniform(90, 100, 5000)))
    levels = chance.uniform(0, 100, (5, len(times)))
    levels[range(5), chance.integers(0, len(times), 5)] = 1000
    thinned = thin(Timeline(times, levels), points)
    assert len(thinned.times) <= points
    assert np.all(np.diff(thinned.times) >= 0)
    assert thinned.levels.max(axis=1).tolist() == [1000] * 5
    assert np.array_equal(
        thinned.levels[:, np.searchsorted(thinned.times, 50) - 1], levels[:, 4999]
    )
    assert np.array_equal(thinned.levels[:, -1], levels[:, -1])


def test_sizes_read_as_in_the_log():
    sizes = [size_text(size) for size in (0, 1023, 1536, 2**30 - 1, 2**64)]
    assert sizes == ["0 B", "1023 B", "1.5 KiB", "1.0 GiB", "16.0 EiB"]
