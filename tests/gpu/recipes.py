"""A case for each row of docs/recipes.md, under the row's symptom. Most run their program without
the cure too. A limit makes the card small for those that can share it."""

import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.gpu.processes import (
    DEADLINE_S,
    Failed,
    Skipped,
    environment_for,
    execute,
    python_program,
)

GIB = 1 << 30
PROGRAMS = "tests.gpu.recipe_programs"
SMALL_CARD = "GPUSHIM_LIMIT=4G GPUSHIM_LOG=info"
SPILL = "GPUSHIM_SPILL=8G"


@dataclass(frozen=True)
class Recipe:
    symptom: str
    run: Callable[[Path], None]
    alone: bool


RECIPES: list[Recipe] = []
Body = Callable[[Path], None]


def recipe(symptom: str, alone: bool = False) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        RECIPES.append(Recipe(symptom, body, alone))
        return body

    return register


def expect(condition: object, fault: str) -> None:
    if not condition:
        raise Failed(fault)


def variables_in(settings: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in settings.split())


@dataclass(frozen=True)
class Job:
    """A program on a small card, and the packages that it needs."""

    library: Path
    name: str
    needs: str

    def prints(self, text: str, settings: str = "", status: int = 0) -> None:
        command = [*python_program(PROGRAMS, self.needs.split()), self.name]
        with tempfile.TemporaryDirectory() as folder:
            variables = variables_in(f"{SMALL_CARD} {settings}") | {"GPUSHIM_DIR": folder}
            output = execute(command, self.library, variables, status)
        expect(
            text.lower() in output.lower(),
            f"{output}with '{settings}', {self.name} did not print '{text}'",
        )

    def passes(self, settings: str = "") -> None:
        self.prints("", settings)

    def runs_out(self, settings: str = "") -> None:
        self.prints("out of memory", settings, status=1)


@recipe(
    "cuBLAS, cuDNN, cuFFT or NCCL cannot allocate, while PyTorch has memory reserved but unused"
)
def torch_starves_cublas(library: Path) -> None:
    Job(library, "cublas_starts_on_a_full_cache", "torch").prints("by emptying other caches")


@recipe('Out of memory, with much "reserved but unallocated"')
def torch_is_fragmented(library: Path) -> None:
    job = Job(library, "tensor_pins_a_segment", "torch")
    job.runs_out("GPUSHIM_SPILL=0")
    job.passes()


@recipe("The job is a little too large, or has one short peak")
def torch_is_too_large(library: Path) -> None:
    job = Job(library, "five_tensors", "torch")
    job.runs_out()
    job.passes(SPILL)


@recipe("The job is a little too large, or has one short peak")
def expandable_torch_is_too_large(library: Path) -> None:
    job = Job(library, "five_tensors", "torch")
    job.passes(f"{SPILL} PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")


@recipe("The job is too large, and should still run fast")
def torch_is_made_to_fit(library: Path) -> None:
    job = Job(library, "five_tensors", "torch")
    job.runs_out()
    job.prints("of host memory", "GPUSHIM_MODE=fit")


@recipe("Tensors pile up in reference cycles")
def torch_has_cycles(library: Path) -> None:
    job = Job(library, "tensors_in_cycles", "torch")
    job.runs_out("GPUSHIM_FLUSH=off")
    job.passes()


@recipe("Tensors pile up in reference cycles")
def expandable_torch_has_cycles(library: Path) -> None:
    job = Job(library, "tensors_in_cycles", "torch")
    job.prints("only reference cycles hold", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")


@recipe("One tensor is larger than the card")
def tensor_is_larger_than_the_card(library: Path) -> None:
    job = Job(library, "tensor_of_5_gib", "torch")
    job.runs_out()
    for settings in "expandable_segments:True", "expandable_segments:False", "backend:cudaMallocAsync":
        job.passes(f"GPUSHIM_MODE=fit PYTORCH_CUDA_ALLOC_CONF={settings}")


@recipe("The job is too large, and should still run fast")
def scripts_own_setting_wins_over_fit(library: Path) -> None:
    Job(library, "script_chooses_a_setting", "torch").passes("GPUSHIM_MODE=fit")


@recipe('`device_map="auto"` offloads layers, and the model crawls')
def device_map_stays_on_the_card(library: Path) -> None:
    job = Job(library, "plan_a_device_map", "torch accelerate")
    job.prints("offloads: True")
    job.prints("offloads: False", "GPUSHIM_MODE=fit")


@recipe("The program checks the card's size, and refuses to start")
def card_is_shown_larger(library: Path) -> None:
    Job(library, "card_has_6_gib", "torch").passes("GPUSHIM_CARD=6G")


@recipe("You want to know whether it fits a 24 GiB card")
def torch_on_a_smaller_card(library: Path) -> None:
    Job(library, "card_has_23_gib", "torch").passes("GPUSHIM_LIMIT=23G")


@recipe("A search for the largest batch picks a very slow one")
def torch_searches_for_a_batch(library: Path) -> None:
    job = Job(library, "largest_batch", "torch")
    job.prints("the largest batch has 5 GiB", SPILL)
    job.prints("the largest batch has 3 GiB")


@recipe("A search for the largest batch picks a very slow one")
def torch_searches_beside_a_stranded_cache(library: Path) -> None:
    job = Job(library, "search_in_a_backward_pass", "torch")
    job.prints("the backward pass got 1 GiB")
    Job(library, "backward_pass_pins_a_segment", "torch").prints("from fragmentation")


@recipe("CuPy and PyTorch or Numba starve each other in one process")
def frameworks_starve_each_other(library: Path) -> None:
    Job(library, "frameworks_take_turns", "torch cupy numba").prints("by emptying other caches")


@recipe("The pool holds much that it cannot reuse")
def cupy_is_fragmented(library: Path) -> None:
    job = Job(library, "array_pins_a_segment", "cupy")
    job.runs_out("GPUSHIM_SPILL=0")
    job.passes()
    Job(library, "async_array_pins_nothing", "cupy").passes("GPUSHIM_SPILL=0")


@recipe("FFT plans fill the card")
def cupy_keeps_fft_plans(library: Path) -> None:
    job = Job(library, "fft_plans", "cupy")
    job.runs_out("GPUSHIM_LIMIT=3G GPUSHIM_FLUSH=off")
    job.passes("GPUSHIM_LIMIT=3G")


@recipe("One array is larger than the card")
def cupy_is_too_large(library: Path) -> None:
    job = Job(library, "array_of_5_gib", "cupy")
    job.runs_out()
    job.passes("GPUSHIM_SPILL=1536M")


@recipe('"limit set to" in CuPy\'s error')
def cupy_has_its_own_limit(library: Path) -> None:
    job = Job(library, "array_of_5_gib", "cupy")
    own_limit = f"GPUSHIM_LIMIT=none CUPY_GPU_MEMORY_LIMIT={4 * GIB}"
    job.prints("limit set to", f"{SPILL} {own_limit}", status=1)
    job.passes(SPILL)


@recipe("JAX leaves nothing for other processes")
def jax_takes_the_card(library: Path) -> None:
    Job(library, "jax_takes_its_share", "jax").passes("GPUSHIM_LIMIT=40%")


@recipe("A library in the same process finds no room")
def jax_starves_a_library(library: Path) -> None:
    job = Job(library, "library_beside_jax", "jax")
    job.runs_out()
    job.passes("XLA_PYTHON_CLIENT_PREALLOCATE=false")
    job.passes("XLA_CLIENT_MEM_FRACTION=0.25")


@recipe("The job is a little too large")
def jax_is_too_large(library: Path) -> None:
    job = Job(library, "jax_array_of_5_gib", "jax")
    job.runs_out("XLA_PYTHON_CLIENT_ALLOCATOR=platform")
    job.passes(f"XLA_PYTHON_CLIENT_ALLOCATOR=platform {SPILL}")


@dataclass(frozen=True)
class Worker:
    process: "subprocess.Popen[bytes]"
    folder: str

    def send(self, *words: object) -> None:
        assert self.process.stdin
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def has_answer(self, seconds: float) -> bool:
        assert self.process.stdout
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def answer(self) -> int:
        assert self.process.stdout
        expect(self.has_answer(DEADLINE_S), f"a worker gave no answer within {DEADLINE_S} s")
        line = self.process.stdout.readline()
        expect(line, "a worker ended")
        return int(line)

    def ask(self, *words: object) -> int:
        self.send(*words)
        return self.answer()


@contextmanager
def workers(library: Path, *settings: str | None, folder: str = "") -> Iterator[list[Worker]]:
    """One for each of the settings, with its context made. None is a process without gpushim.
    `folder` is that of earlier workers, which these are to see."""
    command = [*python_program(PROGRAMS, []), "worker"]
    with ExitStack() as stack:
        folder = folder or stack.enter_context(tempfile.TemporaryDirectory())
        log = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))
        started = []
        for each in settings:
            variables = variables_in(each or "") | {"GPUSHIM_DIR": folder}
            environment = environment_for(command, None if each is None else library, variables)
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, bufsize=0, env=environment, stdin=pipe, stdout=pipe, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            started.append(Worker(process, folder))
        try:
            for worker in started:
                worker.ask("room")
            yield started
        except (Failed, BrokenPipeError) as failure:
            log.seek(0)
            raise Failed(f"{log.read()}{failure}") from None


def command_output(library: Path, worker: Worker, *arguments: str) -> str:
    """Of the gpushim command, which sees the worker and those that were started with it."""
    command = library.parent / "cli/gpushim"
    if not command.exists():
        raise Skipped(f"{command} is not built")
    environment = environment_for([command], None, {"GPUSHIM_DIR": worker.folder})
    ended = subprocess.run(
        [command, *arguments], env=environment, capture_output=True, timeout=DEADLINE_S, check=False
    )
    return (ended.stdout + ended.stderr).decode()


@recipe("Tests fail when several large ones coincide", alone=True)
def large_tests_coincide(library: Path) -> None:
    def test(worker: Worker) -> int:
        granted = worker.ask("take", size)
        time.sleep(0.3)
        worker.ask("free")
        return granted

    with workers(library, *["GPUSHIM_WAIT=5m"] * 4) as four, ThreadPoolExecutor(4) as threads:
        size = four[0].ask("room") * 6 // 10
        expect(all(threads.map(test, four)), "a test was refused")


@recipe("A worker waits although the others have finished their large tests", alone=True)
def finished_test_empties_its_cache(library: Path) -> None:
    python_program(PROGRAMS, ["torch"])
    with workers(library, "", "GPUSHIM_WAIT=20s") as (finished, other):
        size = other.ask("room") * 6 // 10
        finished.ask("torch_test", size)
        finished.ask("empty_cache")
        expect(other.ask("room") > size, "the memory stayed away after empty_cache")
        finished.ask("torch_test", size)
        expect(other.ask("room") < size, "nothing was cached")
        expect(other.ask("take", size), "the idle worker kept its cache")


@recipe("Two workers each hold much and want more, and one fails at once", alone=True)
def workers_wait_for_each_other(library: Path) -> None:
    def grow(worker: Worker) -> int:
        granted = worker.ask("take", 3 * GIB)
        worker.ask("free")
        return granted

    for spill, expected in (("", 1), (SPILL, 2)):
        with workers(library, *[f"GPUSHIM_WAIT=5m {spill}"] * 2) as two:
            half = two[0].ask("room") // 2 - GIB
            expect(all(worker.ask("take", half) for worker in two), "half the card was refused")
            with ThreadPoolExecutor(2) as threads:
                granted = sum(threads.map(grow, two))
            expect(granted == expected, f"with '{spill}', {granted} of them went on")


@recipe("One greedy test makes others fail", alone=True)
def greedy_test(library: Path) -> None:
    with workers(library, *["GPUSHIM_LIMIT=24%"] * 4) as (greedy, *others):
        share = greedy.ask("room")
        expect(greedy.ask("take", share) and not greedy.ask("take", GIB), "it passed its share")
        expect(all(other.ask("take", share - GIB) for other in others), "another was refused")


@recipe("Your job dies when someone else's peaks", alone=True)
def neighbour_peaks(library: Path) -> None:
    with workers(library, None, "", "GPUSHIM_WAIT=10m") as (neighbour, hasty, patient):
        neighbour.ask("take", neighbour.ask("room") - GIB)
        expect(not hasty.ask("take", 4 * GIB), "the card was not full")
        patient.send("take", 4 * GIB)
        expect(not patient.has_answer(0.5), "it did not wait")
        neighbour.ask("free")
        expect(patient.answer(), "it was refused after the peak")


@recipe("It should go on slowly if they stay", alone=True)
def neighbour_stays(library: Path) -> None:
    with workers(library, None, "GPUSHIM_WAIT=1s GPUSHIM_SPILL=16G") as (neighbour, job):
        neighbour.ask("take", neighbour.ask("room") - GIB)
        start = time.monotonic()
        expect(job.ask("take", 2 * GIB), "it was refused")
        expect(time.monotonic() - start >= 1, "it spilled without waiting")


@recipe("Your job crowds others out", alone=True)
def job_crowds_others_out(library: Path) -> None:
    with workers(library, None, "GPUSHIM_LIMIT=50%") as (neighbour, job):
        card = neighbour.ask("room")
        expect(job.ask("take", job.ask("room")), "it was refused what it was told is free")
        expect(neighbour.ask("take", card * 45 // 100), "it took more than half")


@recipe("Others need your freed memory sooner", alone=True)
def freed_memory_goes_back(library: Path) -> None:
    with workers(library, None, "", "GPUSHIM_IDLE=200ms") as (neighbour, usual, prompt):
        before = neighbour.ask("room")
        expect(usual.ask("take", GIB) and prompt.ask("take", 2 * GIB), "a block was refused")
        prompt.ask("free")
        usual.ask("free")
        time.sleep(1)
        kept = round((before - neighbour.ask("room")) / GIB)
        expect(kept == 1, f"{kept} GiB were kept, and not just the 1 GiB that has the default")


@recipe("You do not know who holds the card")
def status_names_the_holder(library: Path) -> None:
    with workers(library, "") as (holder,):
        holder.ask("take", GIB)
        deadline, row = time.monotonic() + 5, [str(holder.process.pid), "1.0", "GiB"]
        while True:
            output = command_output(library, holder, "status")
            if any(set(row) <= set(line.split()) for line in output.splitlines()):
                return
            expect(time.monotonic() < deadline, f"{output}the holder is not listed")


MODEL = 4 * GIB


@contextmanager
def beside_an_idle_model(library: Path, holder: str, *others: str | None) -> Iterator[list[Worker]]:
    """The card has room for half of another such model. In the end, the model must be whole."""
    python_program(PROGRAMS, ["torch"])
    with workers(library, None, holder, *others) as (ballast, *started):
        expect(ballast.ask("take", ballast.ask("room") - MODEL * 3 // 2), "the ballast was refused")
        expect(started[0].ask("load", MODEL) == MODEL, "the model was wrong from the start")
        time.sleep(0.8)
        yield started
        expect(started[0].ask("serve", 1) == MODEL, "the model came back changed")


@recipe("Your programs fill the card, although only one works at a time", alone=True)
def programs_take_turns(library: Path) -> None:
    with beside_an_idle_model(library, "GPUSHIM_MODE=fit", "") as (_, job):
        expect(job.ask("take", MODEL), "the idle program did not make way")


@recipe("An engine refuses to start, because too little of the card is free", alone=True)
def engine_checks_first(library: Path) -> None:
    with beside_an_idle_model(library, "GPUSHIM_MODE=fit", "", "GPUSHIM_WAIT=20s") as started:
        _, plain, engine = started
        expect(plain.ask("room") < MODEL, "the card was not full")
        room = engine.ask("room")
        expect(room > MODEL * 5 // 4, f"the engine was told of {room} bytes only")
        expect(engine.ask("take", room * 9 // 10), "it was refused what it was told is free")


@recipe("An engine refuses to start, because too little of the card is free", alone=True)
def engine_counts_a_cache(library: Path) -> None:
    with beside_an_idle_model(library, "", "GPUSHIM_WAIT=20s") as (holder, engine):
        before = engine.ask("room")
        holder.ask("torch_test", GIB)
        time.sleep(0.8)
        room = engine.ask("room")
        expect(abs(room - before) < GIB // 4, f"it was told of {before} bytes, and then of {room}")
        expect(engine.ask("take", room - GIB // 8), "it was refused what it was told is free")
        engine.ask("free")


@recipe("A game or another user needs the card", alone=True)
def game_needs_the_card(library: Path) -> None:
    with beside_an_idle_model(library, "GPUSHIM_MODE=fit", None) as (server, game):
        expect(not game.ask("take", MODEL), "the card was not full")
        output = command_output(library, server, "sleep")
        expect("is asleep" in output and game.ask("take", MODEL), f"{output}the game found no room")


@recipe("A forgotten notebook holds the card", alone=True)
def notebook_falls_asleep(library: Path) -> None:
    settings = "GPUSHIM_MODE=fit GPUSHIM_SLEEP_AFTER=1s"
    with beside_an_idle_model(library, settings, None) as (kernel, colleague):
        deadline = time.monotonic() + 10
        while not colleague.ask("take", MODEL * 5 // 4):
            expect(time.monotonic() < deadline, command_output(library, kernel, "status"))
            time.sleep(0.1)
        colleague.ask("free")
