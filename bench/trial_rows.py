"""Rows that time first use, large blocks and a crowded card, once for each fresh allocator."""

from dataclasses import dataclass

from bench.results import Result, show_other_build, show_rivals, speed_up
from bench.workers import FEW_CORES, Bench, Row

SAMPLES = 3
SCALES = {"ms": 1e3, "us": 1e6}


@dataclass(frozen=True)
class Trial:
    """Has a title for each time that the trial gives.

    A new CUB or RMM allocator remembers nothing. The driver and gpushim do, so a `cold` trial gets
    new processes for each of their samples. The target is against bare alone: CUB and RMM never
    give memory back, so they do less work.
    """

    work: str
    titles: tuple[str, ...]
    unit: str
    allocator: str = "ordered"
    target: float = 1
    cold: bool = False

    def one_round(self, bench: Bench) -> dict[str, list[float]]:
        prefix = "cold " if self.cold else ""
        variants = {side: (prefix + side, self.allocator) for side in bench.sides}
        if self.allocator != "plain":
            variants |= {"cub": ("bare", "cub")}
            variants |= {"rmm": ("rmm", "empty_rmm")} if "bench_rmm" in bench.built else {}
        workers = {key: bench.server(key) for key, _ in variants.values()}
        # All have started, and hold nothing, before any is timed.
        for worker in workers.values():
            worker.ask("clear")
            worker.run_on(FEW_CORES)
        times = {}
        for name, (key, allocator) in variants.items():
            answer = workers[key].ask(f"once {self.work} {allocator}")
            times[name] = [float(word) * SCALES[self.unit] for word in answer.split()]
        bench.finish_workers("cold ")
        return times

    def __call__(self, bench: Bench) -> list[Result]:
        rounds = [self.one_round(bench) for _ in range(SAMPLES)]
        results = []
        for part, title in enumerate(self.titles):
            samples = {name: [times[name][part] for times in rounds] for name in rounds[0]}
            result = speed_up(f"{title}, {self.unit}", samples, "bare", self.target)
            results.append(show_other_build(show_rivals(result, samples), samples))
        return results


TRIALS = [
    Trial(
        "large",
        ("The first 64 stream-ordered blocks of 512 MiB", "Freeing them, and synchronising"),
        "ms",
        cold=True,
    ),
    Trial("primed", ("256 x 64 MiB from a pool primed with 20 GiB",), "ms", "tuned", cold=True),
    Trial("crowded", ("Allocate 512 MiB, launch, free and synchronise, with 1 GiB free",), "ms"),
    Trial("copy", ("The host's time for a copy of 512 MiB",), "us"),
    Trial("sizing", ("`cudaMemGetInfo` after 200,000 small frees", "Asking again"), "us", "plain"),
    Trial(
        "streams", ("A pair on each of 1,500 short-lived busy streams",), "ms", "tuned", cold=True
    ),
    Trial("churn", ("A call of 20,000 in stream-ordered churn, cold",), "us", target=4, cold=True),
]
ROWS: dict[str, Row] = {f"first:{trial.work}": trial for trial in TRIALS}
