"""Three servers under --fit, each with 60% of a small card, answer in random order while one is
killed and restarted: python3 -m tests.gpu.servers LIBRARY. Another process fills the rest.
"""

import argparse
import random
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.gpu.processes import Failed, Skipped, checked_library, python_program
from tests.gpu.recipe_programs import GIB, LAYER
from tests.gpu.recipes import PROGRAMS, Worker, command_output, expect, workers

FIT = "GPUSHIM_MODE=fit"
# Some requests come while the last server still counts as busy, and some once it is idle.
PAUSES = (0, 0.2, 0.5, 0.8, 0.8)
RESTARTS = 2


def serve(servers: list[Worker], size: int, chance: random.Random) -> float:
    """Each changes a layer and checks all of them, at the same time. Returns the seconds."""
    start = time.monotonic()
    for server in servers:
        server.send("serve", chance.randrange(1 << 20))
    for server in servers:
        right = server.answer()
        expect(right == size, f"server {server.process.pid} found {size - right} wrong bytes")
    return time.monotonic() - start


def take_turns(library: Path, seconds: float, card: int, seed: int) -> str:
    python_program(PROGRAMS, ["torch"])
    chance, size = random.Random(seed), card * 6 // 10 // LAYER * LAYER
    times: list[float] = []
    restarts = 0
    with ExitStack() as stack:
        ballast, *servers = stack.enter_context(workers(library, None, FIT, FIT, FIT))
        for server in servers:
            server.send("torch_test", LAYER)
        for server in servers:
            server.answer()
        expect(ballast.ask("take", ballast.ask("room") - card), "the ballast was refused")
        for server in servers:
            expect(server.ask("load", size) == size, "a model was wrong from the start")
        start = time.monotonic()
        try:
            while (spent := time.monotonic() - start) < seconds or restarts < RESTARTS:
                time.sleep(chance.choice(PAUSES))
                chosen = chance.sample(servers, chance.choice((1, 1, 1, 1, 2, 3)))
                if restarts < RESTARTS and spent > seconds * (restarts + 1) / (RESTARTS + 1):
                    victim = chosen.pop()
                    victim.send("serve", 0)
                    time.sleep(chance.uniform(0, 0.05))
                    victim.process.kill()
                    victim.process.wait()
                    serve(chosen, size, chance)
                    chosen = stack.enter_context(workers(library, FIT, folder=victim.folder))
                    servers[servers.index(victim)] = chosen[0]
                    expect(chosen[0].ask("load", size) == size, "a restarted model was wrong")
                    restarts += 1
                times.append(serve(chosen, size, chance))
            serve(servers, size, chance)
        except Failed as failure:
            status = command_output(library, ballast, "status")
            raise Failed(f"{status}after {len(times)} turns with seed {seed}: {failure}") from None
    return (
        f"{len(times)} turns and {restarts} restarts with seed {seed}; a turn took "
        f"{statistics.median(times):.2f} s, and {max(times):.2f} s at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--seconds", type=float, default=120, help="how long they answer (120)")
    parser.add_argument("--card", type=float, default=8, help="GiB left for the models (8)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 30))
    arguments = parser.parse_args()
    if arguments.card < 1:
        parser.error("--card must be at least 1")
    library, card = checked_library(arguments.library), int(arguments.card * GIB)
    try:
        print(f"passed: {take_turns(library, arguments.seconds, card, arguments.seed)}")
    except (Failed, Skipped) as failure:
        sys.exit(f"failed: {failure}")


if __name__ == "__main__":
    main()
