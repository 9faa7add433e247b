"""What a row of the benchmark found, how it is judged, and how it is printed."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

RIVALS = {"cub": "CUB", "rmm": "RMM"}
COLUMNS = {
    "bare": "Bare",
    "gpushim": "gpushim",
    "wait": "Wait alone",
    "tuned": "Tuned pool",
} | RIVALS

# Two runs of one program differ by about this much, so a target of "no slower" allows it.
PARITY = 0.99
# Work that ends in cudaFree's wait is at its floor within this factor of the wait alone.
FLOOR = 1.2


@dataclass(frozen=True)
class Figure:
    """A median, and half the distance between the quartiles."""

    median: float
    spread: float
    samples: int

    @staticmethod
    def of(samples: Sequence[float]) -> "Figure":
        if len(samples) == 1:
            return Figure(samples[0], 0, 1)
        low, median, high = statistics.quantiles(samples, method="inclusive")
        return Figure(median, (high - low) / 2, len(samples))

    @property
    def doubt(self) -> float:
        """Half of the median's 95% interval, as the notch of a box plot gives it."""
        return 1.58 * 2 * self.spread / math.sqrt(self.samples)

    def at_least(self, bound: float) -> str:
        return verdict(self.median - bound, self.doubt)

    def at_most(self, bound: float) -> str:
        return verdict(bound - self.median, self.doubt)

    def __str__(self) -> str:
        if self.samples == 1 or not self.median:
            return number(self.median)
        return f"{number(self.median)} ±{self.spread / abs(self.median):.1%}"


@dataclass
class Result:
    """A cell is a figure, or the words that stand in for one."""

    work: str
    cells: dict[str, Figure | str] = field(default_factory=dict)
    outcome: str = ""
    target: str = ""
    verdict: str = ""
    value: float | None = None


def verdict(lead: float, doubt: float = 0) -> str:
    if lead >= 0:
        return "met"
    return "missed, within noise" if lead + doubt >= 0 else "missed"


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def alternate(
    variants: Mapping[str, Callable[[], float]], rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Sample each in turn. Another goes first in every round, so that no place favours one."""
    samples: dict[str, list[float]] = {name: [] for name in variants}
    order = list(variants)
    end = time.monotonic() + seconds
    for done in range(rounds):
        if done >= 4 and time.monotonic() > end:
            break
        for name in order:
            samples[name].append(variants[name]())
        order.append(order.pop(0))
    return samples


def figures(samples: dict[str, list[float]]) -> dict[str, Figure | str]:
    return {name: Figure.of(values) for name, values in samples.items()}


def ratio(above: Sequence[float], below: Sequence[float]) -> Figure:
    """Of samples from the same round, which cancels what slowed both."""
    return Figure.of([a / b for a, b in zip(above, below, strict=True)])


def speed_up(work: str, samples: dict[str, list[float]], baseline: str, target: float) -> Result:
    gain = ratio(samples[baseline], samples["gpushim"])
    return Result(
        work,
        figures(samples),
        f"{number(gain.median)}x ±{gain.doubt / gain.median:.1%}",
        f"{target:g}x",
        gain.at_least(PARITY if target == 1 else target),
        gain.median,
    )


def leads_on_rivals(samples: dict[str, list[float]]) -> dict[str, Figure]:
    return {RIVALS[n]: ratio(samples[n], samples["gpushim"]) for n in RIVALS if n in samples}


def show_rivals(result: Result, samples: dict[str, list[float]]) -> Result:
    """Adds the lead on each rival that was measured, and leaves the verdict alone."""
    leads = leads_on_rivals(samples)
    result.outcome += "".join(f", {number(lead.median)}x on {n}" for n, lead in leads.items())
    return result


def show_other_build(result: Result, samples: dict[str, list[float]]) -> Result:
    """Adds the lead on the library of --against, if that was measured."""
    if "other" in samples:
        lead = ratio(samples["other"], samples["gpushim"])
        result.outcome += f"; {number(lead.median)}x ±{lead.doubt:.2f} on the other build"
    return result


def judge_rivals(result: Result, samples: dict[str, list[float]]) -> Result:
    """Also adds to the target that gpushim is ahead of each."""
    leads = leads_on_rivals(samples)
    if not leads:
        return result
    show_rivals(result, samples)
    result.target += f", and ahead of {' and '.join(leads)}"
    ahead = [name for name, lead in leads.items() if lead.median < 1]
    if ahead and result.verdict == "met":
        result.verdict = f"missed: behind {' and '.join(ahead)}"
    return result


def beside_floor(work: str, samples: dict[str, list[float]]) -> Result:
    gain = ratio(samples["bare"], samples["gpushim"])
    excess = ratio(samples["gpushim"], samples["wait"])
    return Result(
        work,
        figures(samples),
        f"{number(gain.median)}x; {excess.median:.2f} ±{excess.doubt:.2f} times the wait alone",
        f"the wait alone, within {FLOOR - 1:.0%}",
        excess.at_most(FLOOR),
        gain.median,
    )


def table_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in cells) + " |"


def table_head() -> str:
    titles = ["Work", *COLUMNS.values(), "Result", "Target", "Verdict"]
    return table_line(titles) + "\n" + table_line(["---", *["---:"] * len(COLUMNS), *["---"] * 3])


def table_row(result: Result) -> str:
    cells = [str(result.cells.get(column, "")) for column in COLUMNS]
    return table_line([result.work, *cells, result.outcome, result.target, result.verdict])
