"""The jobs, their loads, and the ways of running each on a card that is too small.

A load is the job's peak of live tensors, as a percentage of the room that the card has for them.
A cell is one job at one load, run in one way.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Environment = Literal["bare", "expandable", "gpushim", "fit"]
Family = Literal["checkpointing", "offloading"]


@dataclass(frozen=True)
class Way:
    """An alternative to gpushim has a `family`, and a function in alternatives.py."""

    title: str
    environment: Environment = "expandable"
    family: Family | None = None

    @property
    def is_gpushim(self) -> bool:
        return self.environment in ("gpushim", "fit")


WAYS = {
    "room": Way("With room", "bare"),
    "bare": Way("Bare", "bare"),
    "expandable": Way("Expandable segments"),
    "gpushim": Way("gpushim", "gpushim"),
    "fit": Way("`--fit`", "fit"),
    "checkpoint_1": Way("every layer", family="checkpointing"),
    "checkpoint_2": Way("every 2nd layer", family="checkpointing"),
    "checkpoint_3": Way("every 3rd layer", family="checkpointing"),
    "save_on_cpu": Way("`save_on_cpu`", family="offloading"),
    # It empties PyTorch's cache after each weight, and expandable segments would be mapped anew.
    "accelerate": Way("accelerate", "bare", family="offloading"),
    "leaves": Way("group offloading, leaves", family="offloading"),
    "blocks": Way("group offloading, blocks", family="offloading"),
    "cache": Way("offloaded cache", family="offloading"),
}


@dataclass(frozen=True)
class Shape:
    """`length` is in tokens, or for an image the pixels along its side."""

    layers: int
    width: int
    inner: int
    batch: int
    length: int
    steps: int
    heads_per_key: int = 1


@dataclass(frozen=True)
class Job:
    """`program` names an entry of programs.py, and `shape` is that of one rank.

    `crossings` is how often, in each step, the bytes that do not fit have to cross the bus.
    `rows` gives the table's loads, with the ways that stand beside `--fit` at each. At
    `plot_loads`, only `--fit` runs.
    """

    title: str
    program: str
    shape: Shape
    crossings: int
    rows: dict[int, tuple[str, ...]] = field(default_factory=dict)
    plot_loads: tuple[int, ...] = ()
    ranks: int = 1


FINE_TUNE = Shape(layers=6, width=1536, inner=4096, batch=6, length=1024, steps=12)
# The gradients cross a loopback socket, so the model is small and the batch is large.
RANK = Shape(layers=4, width=512, inner=1408, batch=16, length=1024, steps=10)
ON_WEIGHTS = ("accelerate", "leaves")
CHECKPOINTS = ("checkpoint_2", "checkpoint_1")

JOBS = {
    "finetune": Job(
        "Llama fine-tune",
        "finetune",
        FINE_TUNE,
        crossings=2,
        rows={
            110: ("checkpoint_3", "checkpoint_1", "save_on_cpu"),
            150: ("checkpoint_1", "save_on_cpu"),
        },
        plot_loads=(300,),
    ),
    "vision": Job(
        "ViT training",
        "vision",
        Shape(layers=12, width=1024, inner=4096, batch=40, length=224, steps=12),
        crossings=2,
        rows={125: (*CHECKPOINTS, "save_on_cpu")},
        plot_loads=(200, 300),
    ),
    "diffusion": Job(
        "Flux pipeline",
        "diffusion",
        Shape(layers=8, width=3072, inner=10240, batch=1, length=1024, steps=6),
        crossings=1,
        rows={200: ("leaves", "blocks")},
        plot_loads=(125, 300),
    ),
    "prefill": Job(
        "Llama prefill",
        "prefill",
        Shape(layers=12, width=4096, inner=14336, batch=2, length=4096, steps=8, heads_per_key=4),
        crossings=1,
        rows={300: ON_WEIGHTS},
        plot_loads=(110, 200),
    ),
    "decode": Job(
        "Llama decoding",
        "decode",
        Shape(layers=12, width=4096, inner=14336, batch=4, length=32, steps=16, heads_per_key=4),
        crossings=1,
        rows={125: ON_WEIGHTS},
        plot_loads=(200, 300),
    ),
    "context": Job(
        "Llama decoding, long context",
        "decode",
        Shape(layers=12, width=2048, inner=5632, batch=16, length=1920, steps=16),
        crossings=1,
        rows={150: ("cache",)},
        plot_loads=(110, 300),
    ),
    "experts": Job(
        "OLMoE decoding, 8 of 64 experts",
        "experts",
        Shape(layers=6, width=2048, inner=1024, batch=1, length=128, steps=24),
        crossings=0,
        rows={150: ON_WEIGHTS},
        plot_loads=(110, 300),
    ),
    "uneven": Job(
        "Llama fine-tune, uneven batches",
        "uneven",
        Shape(layers=6, width=1536, inner=4096, batch=6, length=1024, steps=16),
        crossings=0,
        rows={96: ("bare", "expandable", "gpushim")},
    ),
    "ddp": Job("DDP, two ranks", "ddp", RANK, 2, {125: CHECKPOINTS}, ranks=2),
    "fsdp": Job("FSDP, two ranks", "fsdp", RANK, 2, {125: CHECKPOINTS}, ranks=2),
}


class Cell(NamedTuple):
    """The load of the run with room is 0."""

    job: str
    load: int
    way: str

    def __str__(self) -> str:
        return f"{self.job}/{self.load}/{self.way}"


def room_cell(job: str) -> Cell:
    return Cell(job, 0, "room")


def table_cells(job: str) -> list[Cell]:
    rows = JOBS[job].rows.items()
    return [room_cell(job), *(Cell(job, at, way) for at, ways in rows for way in ("fit", *ways))]


def plot_cells(job: str) -> list[Cell]:
    return [Cell(job, load, "fit") for load in JOBS[job].plot_loads]
