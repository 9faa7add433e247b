"""Rows that time CUDA calls, in slices that alternate between the allocators."""

from dataclasses import dataclass
from functools import partial

from bench.results import Result, alternate, beside_floor, judge_rivals, show_other_build, speed_up
from bench.workers import ALL_CORES, FEW_CORES, Bench, Row

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SLICE_S = 0.01


@dataclass(frozen=True)
class Calls:
    """Without a `target` speed-up, the target is the wait alone.

    With `against_pool`, the baseline is the tuned pool. Two processes of one program can differ by
    more than the gate costs, so such rows take their samples from several `processes`.
    """

    title: str
    work: str
    size: int
    allocator: str
    target: float | None = None
    against_pool: bool = False
    warm_up_s: float = 0.02
    processes: int = 1

    def sample(self, bench: Bench) -> dict[str, list[float]]:
        variants = {side: (side, self.allocator) for side in bench.sides}
        if self.work not in ("launch", "copy", "query"):
            variants |= {"tuned": ("bare", "tuned"), "cub": ("bare", "cub")}
            variants |= {"rmm": ("rmm", "rmm")} if "bench_rmm" in bench.built else {}
        if self.target is None:
            variants |= {"wait": ("bare", "wait")}
        workers = {key: bench.server(key) for key, _ in variants.values()}

        def one_slice(name: str, seconds: float) -> float:
            key, allocator = variants[name]
            return float(workers[key].ask(f"{self.work} {self.size} {allocator} {seconds}"))

        for worker in workers.values():
            worker.ask("clear")
            worker.run_on(ALL_CORES if self.work.startswith("threads") else FEW_CORES)
        for name in variants:
            one_slice(name, self.warm_up_s)
        slices = {name: partial(one_slice, name, SLICE_S) for name in variants}
        return alternate(slices, rounds=12, seconds=2)

    def __call__(self, bench: Bench) -> list[Result]:
        samples = self.sample(bench)
        for _ in range(self.processes - 1):
            bench.finish_workers()
            for name, more in self.sample(bench).items():
                samples[name] += more

        title = f"{self.title}, us"
        if self.target is None:
            result = beside_floor(title, samples)
        else:
            result = speed_up(title, samples, "tuned" if self.against_pool else "bare", self.target)
        if self.against_pool:
            result.outcome += " on the tuned pool"
        if self.allocator == "ordered":
            judge_rivals(result, samples)
        return [show_other_build(result, samples)]


SIZES = {"4k": (4 * KIB, "4 KiB"), "4m": (4 * MIB, "4 MiB"), "1g": (GIB, "1 GiB")}
CHURN = "churn of 500 blocks, 256 B to 64 MiB"

ROWS: dict[str, Row] = {
    **{
        f"plain:{name}": Calls(f"`cudaMalloc` + `cudaFree`, {text}", "pair", size, "plain")
        for name, (size, text) in SIZES.items()
    },
    "plain:launch": Calls("Allocate 16 MiB, launch, free", "temporary", 16 * MIB, "plain"),
    "plain:churn": Calls(f"`cudaMalloc` {CHURN}", "churn", 500, "plain", 25, warm_up_s=0.3),
    **{
        f"ordered:{name}": Calls(f"Stream-ordered pair, {text}", "pair", size, "ordered", 2, True)
        for name, (size, text) in SIZES.items()
    },
    "ordered:churn": Calls(f"Stream-ordered {CHURN}", "churn", 500, "ordered", 4, warm_up_s=0.2),
    "ordered:threads": Calls("Stream-ordered pair, 8 threads", "threads", MIB, "ordered", 2),
    "ordered:threads_churn": Calls(
        "Stream-ordered churn, 256 B to 4 MiB, 4 threads", "threads_churn", 200, "ordered", 2
    ),
    "thrust:1m": Calls("Thrust sort, scan and reduce, 1M", "thrust", MIB, "plain"),
    "thrust:16m": Calls("Thrust sort, scan and reduce, 16M", "thrust", 16 * MIB, "plain"),
    "launch": Calls("A kernel launch", "launch", KIB, "plain", 1, processes=6),
    "copy": Calls("A small copy, 1 KiB on the card", "copy", KIB, "plain", 1, processes=6),
    "query": Calls("A pointer query, 15 GiB inside a block", "query", 16 * GIB, "ordered", 1),
}
