"""Lays traces out as one self-contained HTML page. Text from a trace is always escaped."""

from __future__ import annotations

import json
import shlex
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from gpushim.answers import cost_section, diagnosis_section, figures, tables
from gpushim.chart import Axis, chart_data, points_for
from gpushim.paging import paging_data
from gpushim.timeline import build_timeline, find_peak
from gpushim.trace import Trace
from gpushim.units import size_text

COMMAND_SHOWN = 1000
POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
WORDS = (
    "<b>Live</b>: allocated and not freed, which includes a framework's own cache. "
    "<b>Tensors</b>: the part that the framework has in use; the rest is its cache. "
    "<b>Room</b>: the card, less what others hold: other processes, and the driver. "
    "<b>Pending</b>: freed, while queued work may still use it. "
    "<b>Idle</b>: freed and kept for reuse. "
    "<b>Spilled</b>: in host memory. "
    "<b>Away</b>: in host memory until a call needs it. "
    "<b>In place</b>: in host memory, where kernels read it across the bus. "
    "<b>Rescue</b>: a call that succeeded after the card had no room for it. "
    "Shaded times went to reclaiming memory, and purple ones to pauses for moves. "
    "Drag to zoom, and double-click to go back."
)


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def notes_on(trace: Trace) -> list[str]:
    """What the reader of the page must know about the file."""
    notes = []
    if trace.broken_after is not None:
        notes.append(f"The file is damaged after event {trace.broken_after:,}, and read that far.")
    elif trace.end is None:
        notes.append("The trace is cut off: the process was killed, is running or ran out of disk.")
    elif trace.end == "cap":
        notes.append(f"The trace stopped at its cap of {size_text(trace.cap)} (GPUSHIM_TRACE_MAX).")
    if trace.damaged_events:
        notes.append(f"Damaged events were left out: {trace.damaged_events:,}.")
    if not trace.devices:
        notes.append("The process allocated no device memory.")
    return notes


def _who(trace: Trace) -> str:
    return f"Process {trace.pid}" if trace.rank is None else f"Rank {trace.rank}"


def _heading(trace: Trace, card: str) -> str:
    command = shlex.join(trace.command)
    if len(command) > COMMAND_SHOWN:
        command = command[:COMMAND_SHOWN] + "…"
    source = f"process {trace.pid} on {trace.host}, from {trace.path.name}"
    return (
        f"<h2>{_who(trace)} <span>{escape(card)}</span></h2>"
        f'<p class="source"><code>{escape(command)}</code> {escape(source)}</p>'
        + "".join(f'<p class="note">{note}</p>' for note in notes_on(trace))
    )


def _chart(kind: str, data: dict[str, object]) -> str:
    # Without "<", nothing in the data can end its element.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f'<div class="{kind}"></div><script type="application/json">{text}</script>'


def _panel(trace: Trace, ordinal: int, axis: Axis, panels: int) -> str:
    device = trace.devices[ordinal]
    timeline = build_timeline(device, trace.last_time)
    peak = find_peak(device, trace.libraries, timeline)
    charts = _chart("chart", chart_data(device, timeline, peak, axis, panels))
    if paging := paging_data(device, axis, points_for(panels) // 4):
        charts += _chart("paging", paging)
    card = f"Device {ordinal}"
    if device.name:
        card += f", {device.name}, {size_text(device.total)}"
    return (
        f"<section>{_heading(trace, card)}{figures(device, peak, trace.last_time)}{charts}"
        f"{tables(device, peak, axis, trace.last_time)}</section>"
    )


def _axes(traces: list[Trace]) -> list[Axis]:
    """Processes that ran at the same time share one axis. Separate runs each have their own."""
    starts = [trace.unix_us for trace in traces]
    ends = [trace.unix_us + trace.last_time for trace in traces]
    if len(traces) == 1 or max(starts) > min(ends):
        return [Axis(0, trace.last_time) for trace in traces]
    return [Axis(start - min(starts), max(ends) - min(starts)) for start in starts]


def render_page(traces: list[Trace]) -> str:
    """The diagnoses and costs, then a panel for each card of each process, by rank."""
    traces = sorted(traces, key=lambda t: (t.rank is None, t.rank or 0, t.unix_us))
    count = sum(len(trace.devices) for trace in traces)
    diagnoses, costs, panels = [], [], []
    for trace, axis in zip(traces, _axes(traces)):
        for ordinal, device in sorted(trace.devices.items()):
            panels.append(_panel(trace, ordinal, axis, count))
            if device.diagnosis:
                who = f"{_who(trace)}, device {ordinal}"
                diagnoses.append(diagnosis_section(device.diagnosis, who, axis))
            if device.cost:
                costs.append(cost_section(device.cost, _who(trace)))
        if not trace.devices:
            panels.append(f"<section>{_heading(trace, '')}</section>")
    return "\n".join(
        (
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>GPU memory: gpushim report</title><style>{_asset('page.css')}</style></head>",
            "<body><h1>GPU memory <span>gpushim report</span></h1>",
            "<noscript><p>The charts need JavaScript.</p></noscript>",
            *diagnoses,
            *costs,
            *panels,
            f"<footer>{WORDS}</footer>",
            f"<script>{get_plotlyjs()}</script>",
            f"<script>{_asset('page.js')}</script></body></html>\n",
        )
    )
