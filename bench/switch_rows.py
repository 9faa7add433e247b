"""An idle model leaves the card and comes back: under gpushim, by the driver's checkpoint calls,
and by PyTorch's own copies."""

import time
from collections.abc import Callable

from bench.process_rows import bounded
from bench.results import Figure, Result
from bench.workers import Bench, Row
from tests.gpu.processes import python_program
from tests.gpu.recipe_programs import GIB
from tests.gpu.recipes import PROGRAMS, Worker, command_output, expect, workers

# The others are so much slower that a smaller model will do.
OUR_GIB, THEIR_GIB = 8, 4
ROUNDS = 4
IDLE_AFTER_S = 0.8


def ms_for_each_gib(gib: int, work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3 / gib


def serve(server: Worker, gib: int) -> None:
    expect(server.ask("serve") == gib * GIB, "the model came back changed")


def time_ours(bench: Bench, server: Worker) -> tuple[list[float], list[float]]:
    """Leaving includes the command's start, and waking a pass over the whole model."""

    def leave() -> None:
        output = command_output(bench.library, server, "sleep")
        expect(f"is asleep: it freed {OUR_GIB}." in output, f"{output}it kept some of the model")

    leaving, waking = [], []
    for _ in range(ROUNDS):
        serve(server, OUR_GIB)
        time.sleep(IDLE_AFTER_S)
        leaving.append(ms_for_each_gib(OUR_GIB, leave))
        waking.append(ms_for_each_gib(OUR_GIB, lambda: serve(server, OUR_GIB)))
    return leaving, waking


def time_theirs(worker: Worker, *request: object) -> Figure | str:
    answers: list[int] = []
    ms = ms_for_each_gib(THEIR_GIB, lambda: answers.append(worker.ask(*request)))
    return Figure.of([ms]) if answers[0] else "refused"


def switch(bench: Bench) -> list[Result]:
    python_program(PROGRAMS, ["torch"])
    with workers(bench.library, "GPUSHIM_MODE=fit", None, None) as (ours, theirs, controller):
        ours.send("load", OUR_GIB * GIB)
        theirs.ask("load", THEIR_GIB * GIB)
        ours.answer()
        leaving, waking = time_ours(bench, ours)
        to_host, to_card = (time_theirs(theirs, "move", device) for device in ("cpu", "cuda"))
        checkpoint, restore = (
            time_theirs(controller, "checkpoint", theirs.process.pid, *steps)
            for steps in (("Lock", "Checkpoint"), ("Restore", "Unlock"))
        )

    def beside_the_driver(work: str, times: list[float], bare: Figure | str, most: int) -> Result:
        figure = Figure.of(times)
        result = Result(f"{work}, ms for each GiB", {"bare": bare, "gpushim": figure})
        return bounded(result, figure.median, most, " ms")

    return [
        beside_the_driver("Making way (bare: a checkpoint)", leaving[:1], checkpoint, 90),
        beside_the_driver("The same again, with unchanged weights", leaving[1:], "", 5),
        beside_the_driver("Waking (bare: its restore)", waking, restore, 25),
        Result('PyTorch\'s `.to("cpu")`, ms for each GiB', {"bare": to_host}),
        Result('PyTorch\'s `.to("cuda")`, ms for each GiB', {"bare": to_card}),
    ]


ROWS: dict[str, Row] = {"switch": switch}
