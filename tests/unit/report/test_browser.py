"""The page as headless Chromium leaves it once its scripts have run."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from gpushim import report
from traces import Writer, diagnosed, paged, training

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")


class Page(HTMLParser):
    def __init__(self, folder, traces):
        super().__init__()
        self.elements, self.texts = [], []
        page = folder / "page.html"
        assert report.main([*map(str, traces), "-o", str(page)]) == 0
        # Chromium's sandbox does not start as root, as in a container.
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        flags = ["--headless", "--disable-gpu", "--disable-background-networking"]
        flags += ["--enable-logging=stderr", f"--user-data-dir={folder}/profile", "--dump-dom"]
        result = subprocess.run(
            [BROWSER, *as_root, *flags, page.as_uri()],
            capture_output=True,
            encoding="utf-8",
            timeout=120,
            check=True,
        )
        # A script's error shows here, and so does any fetch, which the page's policy refuses.
        assert [line for line in result.stderr.splitlines() if ":CONSOLE" in line] == []
        self.feed(result.stdout)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.texts.append(data.strip())

    def with_class(self, name):
        return [found for _, found in self.elements if name in found.get("class", "").split()]


def test_each_rank_gets_a_drawn_panel(tmp_path):
    traces = [training(tmp_path / f"{rank}.json", rank) for rank in (1, 0)]
    traces[0].write_bytes(traces[0].read_bytes()[:-5000])
    page = Page(tmp_path, traces)
    assert [text for text in page.texts if text.startswith("Rank")] == ["Rank 0", "Rank 1"]
    assert len(page.with_class("js-plotly-plot")) == 2
    assert sum(len(area.get("d", "")) > 1000 for area in page.with_class("js-fill")) == 6
    assert len(page.with_class("point")) >= 5
    assert {"live", "pending", "idle", "spilled", "rescue", "failure", "libnccl"} <= {*page.texts}
    assert sum("cut off" in text for text in page.texts) == 1


def test_text_from_a_trace_stays_text(tmp_path):
    text = "</script><!--<script><img src=x><b id=made>&amp;"
    writer = Writer(command=[text], host=text)
    writer.event(0, "device", name=text, total=100, limit=0)
    writer.block(1, 10, text)
    writer.event(2, text, "X", dur=1, recovered=0)
    writer.outcome(3, "failure", 10, text)
    page = Page(tmp_path, [writer.save(tmp_path / "<img src=x>.json")])
    assert [tag for tag, found in page.elements if tag == "img" or found.get("id") == "made"] == []
    assert sum(text in shown for shown in page.texts) == 6
    assert len(page.with_class("js-plotly-plot")) == 1


def test_a_diagnosis_stays_text_and_its_lines_are_drawn(tmp_path):
    text = "</pre></script><img src=x>&amp;"
    page = Page(tmp_path, [diagnosed(tmp_path / "t.json", text, text)])
    assert [tag for tag, _ in page.elements if tag == "img"] == []
    assert "".join(page.texts).count(text) == 4
    assert {"tensors", "room"} <= {*page.texts}


def test_a_step_is_drawn_and_its_cost_stays_text(tmp_path):
    text = "</p></script><img src=x>&amp;"
    page = Page(tmp_path, [paged(tmp_path / "t.json", text=text, advice=text)])
    assert len(page.with_class("js-plotly-plot")) == 2
    names = {"on the card", "away", "in place", "to the card", "to the host", "idle for pages"}
    assert names | {"A typical step, of 400 ms"} <= {*page.texts}
    assert "".join(page.texts).count(text) == 2


def test_the_end_of_a_long_holder_is_kept_in_one_piece(tmp_path):
    page = Page(tmp_path, [diagnosed(tmp_path / "t.json", where="<b>/" * 20 + "<i>.py:12345")])
    assert page.texts.count("<i>.py:12345") == 2
    assert len(page.with_class("end")) == 3
