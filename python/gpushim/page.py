"""Lays traces out as one self-contained HTML page. Text from a trace is always escaped."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from gpushim.chart import Axis, chart_data, describe_call
from gpushim.timeline import Peak, build_timeline, find_peak
from gpushim.trace import Device, Trace
from gpushim.units import size_text, time_text

ROWS_SHOWN = 6
COMMAND_SHOWN = 1000
POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
WORDS = (
    "<b>Live</b>: allocated and not freed, which includes a framework's own cache. "
    "<b>Pending</b>: freed, while queued work may still use it. "
    "<b>Idle</b>: freed and kept for reuse. "
    "<b>Spilled</b>: in host memory. "
    "<b>Rescue</b>: a call that succeeded after the card had no room for it. "
    "Shaded times went to reclaiming memory. Drag to zoom, and double-click to go back."
)


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _table(title: str, rows: Iterable[Iterable[str]]) -> str:
    """The cells are HTML."""
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<div><h3>{title}</h3><table>{body}</table></div>" if body else ""


def _holders(peak: Peak, axis: Axis) -> str:
    holders = peak.holders
    if len(holders) > ROWS_SHOWN:
        rest = holders[ROWS_SHOWN - 1 :]
        holders = [*holders[: ROWS_SHOWN - 1], (f"{len(rest)} more", sum(s for _, s in rest))]
    bar = '<div class="bar"><div style="width:{:.1%}"></div></div>'
    return _table(
        f"Largest holders at the peak ({time_text(peak.time + axis.offset)})",
        ((escape(name), bar.format(size / peak.live), size_text(size)) for name, size in holders),
    )


def _ladder(device: Device) -> str:
    totals: dict[str, tuple[int, float, float]] = {}
    for step in device.steps:
        count, duration, recovered = totals.get(step.name, (0, 0, 0))
        totals[step.name] = count + 1, duration + step.duration, recovered + step.recovered
    return _table(
        "Reclaim steps: runs, time, recovered",
        (
            (escape(name), f"{count:,}", time_text(duration), size_text(recovered))
            for name, (count, duration, recovered) in list(totals.items())[: 2 * ROWS_SHOWN]
        ),
    )


def _failures(device: Device, axis: Axis) -> str:
    shown = sorted(device.failures)[-ROWS_SHOWN:]
    return _table(
        "Failures" if len(shown) == len(device.failures) else "Last failures",
        ((escape(describe_call(f)), time_text(f.time + axis.offset)) for f in shown),
    )


def _figures(device: Device, peak: Peak) -> str:
    samples = device.samples.columns()
    figures = {
        "peak live": size_text(peak.live),
        "peak held": size_text(samples["peak_held"].max(initial=0)),
        "peak spilled": size_text(samples["peak_spilled"].max(initial=0)),
        "allocations": f"{sum(change > 0 for change in device.block_changes):,}",
        "rescues": f"{len(device.rescues):,}",
        "failures": f"{len(device.failures):,}",
    }
    alarm = {"failures": ' class="alarm"'} if device.failures else {}
    items = (f"<div{alarm.get(k, '')}><dt>{k}</dt><dd>{v}</dd></div>" for k, v in figures.items())
    return f"<dl>{''.join(items)}</dl>"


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


def _heading(trace: Trace, card: str) -> str:
    who = f"Process {trace.pid}" if trace.rank is None else f"Rank {trace.rank}"
    command = shlex.join(trace.command)
    if len(command) > COMMAND_SHOWN:
        command = command[:COMMAND_SHOWN] + "…"
    source = f"process {trace.pid} on {trace.host}, from {trace.path.name}"
    return (
        f"<h2>{who} <span>{escape(card)}</span></h2>"
        f'<p class="source"><code>{escape(command)}</code> {escape(source)}</p>'
        + "".join(f'<p class="note">{note}</p>' for note in notes_on(trace))
    )


def _panel(trace: Trace, ordinal: int, axis: Axis, panels: int) -> str:
    device = trace.devices[ordinal]
    timeline = build_timeline(device, trace.last_time)
    peak = find_peak(device, trace.libraries, timeline)
    data = json.dumps(chart_data(device, timeline, peak, axis, panels), separators=(",", ":"))
    # Without "<", nothing in the data can end its element.
    data = data.replace("<", "\\u003c")
    card = f"Device {ordinal}"
    if device.name:
        card += f", {device.name}, {size_text(device.total)}"
    return (
        f"<section>{_heading(trace, card)}{_figures(device, peak)}"
        f'<div class="chart"></div><script type="application/json">{data}</script>'
        f'<div class="tables">{_holders(peak, axis)}{_ladder(device)}{_failures(device, axis)}</div>'
        "</section>"
    )


def _axes(traces: list[Trace]) -> list[Axis]:
    """Processes that ran at the same time share one axis. Separate runs each have their own."""
    starts = [trace.unix_us for trace in traces]
    ends = [trace.unix_us + trace.last_time for trace in traces]
    if len(traces) == 1 or max(starts) > min(ends):
        return [Axis(0, trace.last_time) for trace in traces]
    return [Axis(start - min(starts), max(ends) - min(starts)) for start in starts]


def render_page(traces: list[Trace]) -> str:
    """One panel for each card of each process, in the order of their ranks."""
    traces = sorted(traces, key=lambda t: (t.rank is None, t.rank or 0, t.unix_us))
    count = sum(len(trace.devices) for trace in traces)
    panels = []
    for trace, axis in zip(traces, _axes(traces)):
        panels += [_panel(trace, ordinal, axis, count) for ordinal in sorted(trace.devices)]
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
            *panels,
            f"<footer>{WORDS}</footer>",
            f"<script>{get_plotlyjs()}</script>",
            f"<script>{_asset('page.js')}</script></body></html>\n",
        )
    )
