"""The page's answers in words and tables, as HTML. Text from a trace is always escaped."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from gpushim.chart import Axis, describe_call, room_beside_others
from gpushim.series import Values
from gpushim.timeline import Peak
from gpushim.trace import Cost, Device, Diagnosis, Holders
from gpushim.units import size_text, time_text

ROWS_SHOWN = 6


def _table(title: str, rows: Iterable[Iterable[str]], heads: Iterable[str] = ()) -> str:
    """The cells are HTML."""
    head = "".join(f"<th>{cell}</th>" for cell in heads)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<div><h3>{title}</h3><table><tr>{head}</tr>{body}</table></div>" if body else ""


def _bar(size: float, whole: float) -> str:
    return f'<div class="bar"><div style="width:{size / (whole or 1):.1%}"></div></div>'


def _places(device: Device, peak: Peak) -> str:
    moments = {"At the peak": peak.time} if peak.live else {}
    if device.failures:
        moments["At the last failure"] = max(device.failures).time
    rows = (
        ("Tensors", device.framework, "tensors"),
        ("The framework's cache", device.framework, "cache"),
        ("On the card", device.samples, "held"),
        ("In host memory", device.samples, "spilled"),
        ("Held by others", device.card, "others"),
        ("Free on the card", device.card, "free"),
    )
    cells = []
    for label, series, name in rows:
        sizes = [series.near(name, time) for time in moments.values()]
        if any(size is not None for size in sizes):
            cells.append([label, *("" if size is None else size_text(size) for size in sizes)])
    return _table("Where the memory was, by the nearest sample", cells, ["", *moments])


def _where(text: str) -> str:
    """A long path may wrap, but not in its end, which has the line or the offset."""
    cut = max(text.rfind("/") + 1, len(text) - 32)
    return f'<code>{escape(text[:cut])}<span class="end">{escape(text[cut:])}</span></code>'


def _lines(title: str, holders: Holders | None, axis: Axis) -> str:
    if not holders:
        return ""
    largest = max((holder.size for holder in holders.largest), default=0)
    return _table(
        f"{title} ({time_text(holders.time + axis.offset)})",
        (
            (_where(where), f"{count:,} ×", _bar(size, largest), size_text(size))
            for where, size, count in holders.largest
        ),
    )


def _libraries(peak: Peak, axis: Axis) -> str:
    holders = peak.holders
    if len(holders) > ROWS_SHOWN:
        rest = holders[ROWS_SHOWN - 1 :]
        holders = [*holders[: ROWS_SHOWN - 1], (f"{len(rest)} more", sum(s for _, s in rest))]
    return _table(
        f"Libraries at the peak ({time_text(peak.time + axis.offset)})",
        ((escape(name), _bar(size, peak.live), size_text(size)) for name, size in holders),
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


def _run_length(samples: dict[str, Values], end: float) -> float:
    """From the first use of the card, if the trace says when that was."""
    if not samples["run_ns"].any():
        return end
    return float(samples["run_ns"][-1] / 1e3 + end - samples["time"][-1])


def _moves(device: Device, end: float) -> str:
    """The counters may lag behind the events, and pages can move without a pause."""
    samples, pauses = device.samples.columns(), device.pauses
    length = _run_length(samples, end)
    moved = max(samples["moved"].max(initial=0), sum(pause.recovered for pause in pauses))
    paused = max(samples["paused_ns"].max(initial=0) / 1e3, sum(p.duration for p in pauses))
    if not moved and not paused and not samples["in_place_ns"].any():
        return ""
    rows = [("Moved, both ways", size_text(moved))]
    for label, time in (
        ("Idle for pages, measured", samples["stalled_ns"].max(initial=0) / 1e3),
        ("Reading in place, estimated", samples["in_place_ns"].max(initial=0) / 1e3),
        ("Paused", paused),
    ):
        if time:
            rows.append((label, f"{time_text(time)}, {time / max(length, time, 1):.0%} of the run"))
    if pauses:
        longest = time_text(max(pause.duration for pause in pauses))
        rows.append(("Pauses", f"{len(pauses):,}, the longest {longest}"))
    return _table("Moves between the card and the host", rows)


def _failures(device: Device, axis: Axis) -> str:
    shown = sorted(device.failures)[-ROWS_SHOWN:]
    return _table(
        "Failures" if len(shown) == len(device.failures) else "Last failures",
        ((escape(describe_call(f)), time_text(f.time + axis.offset)) for f in shown),
    )


def tables(device: Device, peak: Peak, axis: Axis, length: float) -> str:
    """Each is left out if the trace has nothing for it. `length` is the process's own time."""
    holders = (
        _lines("Holders at the last failure", device.holders.get("failure"), axis),
        _lines("Holders at the peak", device.holders.get("peak"), axis),
    )
    parts = (
        _places(device, peak),
        _libraries(peak, axis),
        _moves(device, length),
        _ladder(device),
        _failures(device, axis),
    )
    return (
        f'<div class="tables holders">{"".join(holders)}</div>'
        f'<div class="tables">{"".join(parts)}</div>'
    )


def _cost_figures(samples: dict[str, Values], end: float) -> dict[str, str]:
    """Those of the line that the library prints, which a killed process never gets to."""
    if not (samples["peak_spilled"].any() and samples["peak_need"].any()):
        return {}
    shown = {
        "peak need": size_text(samples["peak_need"].max()),
        "host memory taken": size_text(samples["peak_host"].max()),
    }
    waited = (samples["stalled_ns"] + samples["in_place_ns"]).max() / 1e3
    if waited:
        shown["waited for the bus"] = f"{waited / max(_run_length(samples, end), waited):.0%}"
    return shown


def figures(device: Device, peak: Peak, end: float) -> str:
    samples = device.samples.columns()
    shown = {**_cost_figures(samples, end), "peak live": size_text(peak.live)}
    if device.framework.rows:
        shown["peak tensors"] = size_text(device.framework.columns()["tensors"].max())
    if device.samples.rows:
        shown["peak on the card"] = size_text(samples["peak_held"].max())
    if device.samples.rows and "host memory taken" not in shown:
        shown["peak in host memory"] = size_text(samples["peak_spilled"].max())
    _, room = room_beside_others(device)
    if len(room) and device.total:
        shown["least room beside others"] = size_text(room.min())
    shown["allocations"] = f"{sum(change > 0 for change in device.block_changes):,}"
    shown["rescues"] = f"{len(device.rescues):,}"
    shown["failures"] = f"{len(device.failures):,}"
    alarm = {"failures": ' class="alarm"'} if device.failures else {}
    items = (f"<div{alarm.get(k, '')}><dt>{k}</dt><dd>{v}</dd></div>" for k, v in shown.items())
    return f"<dl>{''.join(items)}</dl>"


def cost_section(cost: Cost, who: str) -> str:
    lines = (escape(text[:1].upper() + text[1:]) for text in (cost.text + ".", cost.advice) if text)
    return (
        f'<section class="cost"><h2>What host memory cost <span>{escape(who)}</span></h2>'
        f"{''.join(f'<p>{line}</p>' for line in lines)}</section>"
    )


def diagnosis_section(diagnosis: Diagnosis, who: str, axis: Axis) -> str:
    cures = "".join(f"<pre>{escape(cure)}</pre>" for cure in diagnosis.cures)
    if cures:
        title = "Cure" if len(diagnosis.cures) == 1 else "Cures, fastest first"
        cures = f"<h3>{title}</h3>{cures}"
    when = time_text(diagnosis.time + axis.offset)
    return (
        f'<section class="diagnosis"><h2>Out of memory <span>{escape(who)}, at {when}</span></h2>'
        f"<p>{escape(diagnosis.text)}</p>{cures}</section>"
    )
