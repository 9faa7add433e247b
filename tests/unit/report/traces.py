"""Made-up traces, in the form that tests/unit/observe/samples/trace-v1.json records."""

import json
from pathlib import Path

SAMPLE = Path(__file__).resolve().parents[1] / "observe" / "samples" / "trace-v1.json"
MIB = 1 << 20
GIB = 1 << 30


def compact(value):
    return json.dumps(value, separators=(",", ":"))


class Writer:
    """Times are microseconds."""

    def __init__(self, **header):
        events = json.loads(SAMPLE.read_text(encoding="utf-8"))
        self.zero_counters = dict.fromkeys(next(e for e in events if e["ph"] == "C")["args"], 0)
        events[0]["args"].update(header)
        self.lines = [compact(events[0])]
        self.time = 0

    def event(self, time, event_name, phase="i", device=0, dur=None, **args):
        self.time = time
        duration = "" if dur is None else f'"dur":{dur:.3f},'
        self.lines.append(
            f'{{"name":{compact(event_name)},"ph":"{phase}","ts":{time:.3f},"pid":1,'
            f'"tid":{device + 1},{duration}"args":{compact(args)}}}'
        )

    def block(self, time, change, library="PyTorch", device=0):
        name = "allocate" if change > 0 else "free"
        self.event(time, name, device=device, bytes=abs(change), library=library, address="0x1")

    def sample(self, time, **counters):
        self.event(time, "GPU 0", "C", **{**self.zero_counters, **counters})

    def outcome(self, time, name, size, library="PyTorch"):
        self.event(time, name, bytes=size, library=library, function="cuMemAllocAsync")

    def save(self, path, reason="exit"):
        self.event(self.time, "end", device=-1, reason=reason)
        path.write_text("[" + ",\n".join(self.lines) + "]\n", encoding="utf-8")
        return path


def training(path, rank=0, steps=12, layers=60):
    """A job whose batch grows until it is rescued, spills and fails."""
    writer = Writer(rank=rank, pid=4100 + rank, command=["python", "train.py", "--batch", "auto"])
    writer.event(0, "device", name="Made-up Card", uuid="", total=16 * GIB, limit=0)
    time, live, held, most = 200_000, 0, 0, 0

    def change(size, library="PyTorch"):
        nonlocal time, live, held, most
        time += 240_000 / layers
        live += size
        held, most = max(held, live), max(most, live)
        writer.block(time, size, library)
        if len(writer.lines) % max(1, layers // 12) == 0:
            pending = min(held - live, GIB) if size < 0 else 0
            spilled = max(0, live - 15 * GIB)
            writer.sample(
                time,
                live=live,
                pending=pending,
                idle=held - live - pending,
                spilled=spilled,
                peak_held=min(most, 15 * GIB),
                peak_spilled=max(0, most - 15 * GIB),
            )

    for size, library in (4 * GIB, "PyTorch"), (600 * MIB, "libnccl"), (256 * MIB, "libcublas"):
        change(size, library)
    for step in range(steps):
        size = (4 * GIB + (9 - rank) * GIB * step // steps) // layers
        for _ in range(layers):
            change(size)
        if live > 14 * GIB:
            writer.event(time, "drain", "X", dur=90_000, recovered=GIB)
            time += 90_000
            writer.outcome(time, "rescue", size)
        for _ in range(layers):
            change(-size)
    writer.outcome(time, "failure", 12 * GIB, "libcudnn")
    return writer.save(path)


def diagnosed(path, text="The data does not fit: it is 2.0 GiB over.", where="train.py:41"):
    """A job that keeps its losses, beside a neighbour, until it fails."""
    writer = Writer(command=["python", "train.py"])
    writer.event(0, "device", name="Made-up Card", uuid="", total=16 * GIB, limit=0)
    for step in range(1, 15):
        time, live, others = step * 1e6, step * GIB, (1 if step < 6 else 4) * GIB
        held = min(live, 16 * GIB - others)
        writer.block(time, GIB)
        sizes = {"held": held, "spilled": live - held}
        writer.sample(time, live=live, **sizes, peak_held=held, peak_spilled=live - held)
        writer.event(time, "framework", "C", tensors=live * 3 // 4, cache=live // 4)
        writer.event(time, "card", "C", free=16 * GIB - others - held, others=others)
        if live > held:
            writer.event(time, "pause", "X", dur=step * 10_000, recovered=0, bytes=GIB)
    writer.outcome(14.5e6, "failure", GIB)
    cures = ["gpushim run --fit -- python 'a b.py'", f"gpushim run --spill 4G -- {where}"]
    for time, name, args in (
        (14.5e6, "diagnosis", {"text": text, "cures": cures}),
        (3e6, "diagnosis", {"text": "An earlier one", "cures": []}),
        (14e6, "holders", {"at": "peak", "holders": [holder("model.py:7", 2), holder(where, 8)]}),
        (14.5e6, "holders", {"at": "failure", "holders": [holder(where, 9)]}),
    ):
        event = {"name": name, "ph": "i", "ts": time, "pid": 1, "tid": 1}
        writer.lines.append(compact({**event, "args": {"device": 0, **args}}))
    return writer.save(path)


def paged(path, steps=8, text="the answer", advice="the advice"):
    """Each step of 400 ms sends 4 GiB away at 20 GiB/s and fetches it again, and the card then
    stands idle for 100 ms, of which no sample tells until that is over."""
    writer = Writer(command=["python", "train.py"])
    writer.event(0, "device", name="Made-up Card", uuid="", total=16 * GIB, limit=0)
    writer.block(0, 20 * GIB)
    end = steps * 400_000
    for time in range(0, end + 1, 4000):
        step, at = divmod(time, 400_000)
        sent, fetched = (
            4 * GIB * min(at, 200_000) // 200_000,
            4 * GIB * max(at - 200_000, 0) // 200_000,
        )
        places = {"on_card": 15 * GIB, "away": sent - fetched, "in_place": GIB}
        copies = {"to_host": step * 4 * GIB + sent, "to_card": step * 4 * GIB + fetched}
        waits = {"stalled_ns": step * 10**8, "in_place_ns": time * 50}
        # The library counts steps from some call in their middle.
        writer.event(
            time, "paging", "C", **places, **copies, **waits, steps=(time + 120_000) // 400_000
        )
    peaks = {"peak_held": 15 * GIB, "peak_spilled": 5 * GIB, "peak_need": 20 * GIB}
    writer.sample(
        end, **peaks, **waits, peak_host=6 * GIB, moved=steps * 8 * GIB, run_ns=end * 1000
    )
    if text:
        writer.lines.append(
            compact(
                {
                    "name": "cost",
                    "ph": "i",
                    "ts": end,
                    "pid": 1,
                    "tid": 1,
                    "args": {"device": 0, "text": text, "advice": advice},
                }
            )
        )
    return writer.save(path)


def holder(where, count):
    return {"where": where, "bytes": count * GIB, "count": count}
