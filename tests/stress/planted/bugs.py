"""Plausible mistakes, each a substitution in one file, and the test of CI's that must catch it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Test:
    """A program in a build, with the arguments that choose a part of what CI runs of it."""

    build: str
    program: str
    arguments: tuple[str, ...] = ()
    through_pytest: bool = False  # the arguments are then pytest's


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str
    test: Test


POOL = Test("plain", "tests/unit/pool/pool-tests", ("--fail-fast",))
SIMULATION = Test("plain", "tests/unit/pool/simulate", ("--seconds", "5"))
FITTING = Test("plain", "tests/stress/random/fitting", ("tests/stress/random/fitting.c",), True)
LOOPS = Test("plain", FITTING.program, ("tests/stress/random/loops.c",), True)
DECOYS = Test("plain", "tests/stress/threads/decoy-races", ("tests/stress/threads/decoys.c",), True)


def pool(suite: str) -> Test:
    return Test("plain", POOL.program, ("--filter", f"{suite}/*"))


def cases(text: str) -> Test:
    return Test(
        "plain", "tests/integration/cases", (f"tests/integration/{text.strip('/')}.c",), True
    )


def races(text: str) -> Test:
    return Test(
        "threads", "tests/stress/threads/races", ("tests/stress/threads/races.c", "-k", text), True
    )


FLUSH = """\
  if (lane->quick_bins) settle_bins(lane);
  while (lane->quick_bins && lane->quick_bins->count) evict_binned(lane);
  while (lane->quick_count) arena_take_back(lane->arena, take_at(lane, 0));
  atomic_store_explicit(&lane->is_quick, false, memory_order_relaxed);
  list_remove(&lane->quick_member);
"""

BUGS = [
    Bug(
        "fence-skipped",
        "pool/arena/arena.c",
        "pending = range->backlog && !fences_have_retired(&range->backlog->fences, range->seqno);",
        "pending = false;",
        SIMULATION,
    ),
    Bug(
        "fence-off-by-one",
        "pool/core/fences.h",
        "return seqno <= atomic_load(&fences->retired);",
        "return seqno <= atomic_load(&fences->retired) + 1;",
        SIMULATION,
    ),
    Bug(
        "advance-does-not-wait",
        "pool/arena/advance.c",
        "int status = await_runs(&plan->search, plan->runs, plan->count);",
        "int status = STATUS_OK;",
        SIMULATION,
    ),
    Bug(
        "event-is-trusted",
        "pool/arena/advance.c",
        "int status = await_runs(&plan->search, &run, 1);",
        "int status = STATUS_OK;",
        pool("events"),
    ),
    Bug(
        "event-covers-a-later-free",
        "pool/arena/events.c",
        "donor->offers_until = lane->hints.list[i].seqno;",
        "donor->offers_until = lane->hints.list[i].seqno + 1;",
        cases("events/"),
    ),
    Bug(
        "move-does-not-copy",
        "shim/cuda/paging/channels.c",
        "driver_table.cuMemcpyDtoDAsync_v2(to, from, bytes, channel.stream);",
        "CUDA_SUCCESS;",
        cases("compact/"),
    ),
    Bug(
        "move-does-not-pause",
        "shim/cuda/paging/pause.c",
        "if (context->id) status = backend_context_await(context, deadline);",
        "(void)deadline;",
        cases("compact/"),
    ),
    Bug(
        "page-released-early",
        "pool/pages/pages.c",
        "if (page->mappings) continue;",
        "",
        SIMULATION,
    ),
    Bug(
        "rounding-overflows",
        "pool/units.h",
        "round_down(plus(value, unit - 1), unit)",
        "round_down(value + unit - 1, unit)",
        POOL,
    ),
    Bug(
        "charge-not-refunded",
        "pool/cache/allocate.c",
        "budget_refund(budget, charge);",
        "(void)0;",
        SIMULATION,
    ),
    Bug(
        "drain-has-no-deadline",
        "pool/front/ladder.c",
        "bool expired = !ladder->drain_left;",
        "bool expired = false;",
        cases("ladder/"),
    ),
    Bug(
        "stream-keyed-by-handle",
        "shim/cuda/stream.h",
        "return usable ? id + 1 : 0;",
        "return usable ? (uintptr_t)stream : 0;",
        cases("streams/"),
    ),
    Bug(
        "free-does-not-wait",
        "shim/cuda/backend.c",
        "if (result == CUDA_SUCCESS) result = driver_table.cuCtxSynchronize();",
        "",
        cases("free/"),
    ),
    Bug(
        "exported-block-is-cached",
        "pool/cache/cache.c",
        "block->uncacheable = true;",
        "block->uncacheable = false;",
        cases("sharing/"),
    ),
    Bug(
        "wait-does-not-seal",
        "shim/hooks/generated.c",
        "GATE_STALLS",
        "GATE_RESOLVES",
        cases("hooks/"),
    ),
    Bug(
        "twin-uses-the-legacy-stream",
        "shim/hooks/free.c",
        "free_ordered(address, or_per_thread(stream))",
        "free_ordered(address, or_legacy(stream))",
        cases("lookup/"),
    ),
    Bug(
        "wait-during-a-capture",
        "shim/cuda/capture.h",
        "if (!capture_is_running()) return true;",
        "if (true) return true;",
        cases("graphs/"),
    ),
    Bug(
        "child-keeps-the-pool",
        "shim/start.c",
        "if (devices_after_fork()) shim_state = SHIM_PASSIVE;",
        "",
        cases("process/"),
    ),
    Bug(
        "eviction-does-not-copy",
        "shim/cuda/paging/channels.c",
        "driver_table.cuMemcpyDtoHAsync_v2(target, from, bytes, channel.stream);",
        "CUDA_SUCCESS;",
        FITTING,
    ),
    Bug(
        "fetch-does-not-restore-access",
        "pool/pages/mapping.c",
        "if (!mapping->page->stand_in)\n",
        "if (true)\n",
        FITTING,
    ),
    Bug(
        "page-leaves-under-its-kernels",
        "pool/paging/departures.c",
        "if (!uses_have_retired(&page->uses)) continue;",
        "",
        FITTING,
    ),
    Bug(
        "empty-page-leaves-under-its-kernels",
        "pool/paging/arrivals.c",
        "uses_have_retired(&empty->uses) && ",
        "",
        LOOPS,
    ),
    Bug(
        "page-is-mapped-before-its-copy-ends",
        "pool/paging/mover.c",
        "if (status == STATUS_BUSY) return false;",
        "if (status == STATUS_BUSY) status = STATUS_OK;",
        FITTING,
    ),
    Bug(
        "changed-page-is-not-copied",
        "pool/paging/departures.c",
        "if (is_same && movable_destination(page) == PLACE_CARD) {",
        "if (is_known && movable_destination(page) == PLACE_CARD) {",
        cases("paging/"),
    ),
    Bug(
        "found-pointer-is-ignored",
        "pool/paging/search.c",
        "stays |= verdict->is_named[candidate->first_target + at];",
        "stays |= false;",
        DECOYS,
    ),
    Bug(
        "operands-are-not-searched",
        "pool/paging/reach.c",
        "if (pager_unmaps(pager)) suspect_operands(pager, work, reach);",
        "",
        DECOYS,
    ),
    Bug(
        "variable-is-forgotten",
        "pool/paging/reach.c",
        "pointee->has_escaped = true;",
        "",
        DECOYS,
    ),
    Bug(
        "freed-table-is-not-searched",
        "pool/paging/regions.c",
        "if (region->holds || !uses_have_retired(&region->uses)) continue;",
        "",
        cases("paging/"),
    ),
    Bug(
        "freed-tensor-is-lost-at-once",
        "pool/paging/regions.c",
        "if (!pager_unmaps(pager)) {\n    region_end(pager, tensor);",
        "if (true) {\n    region_end(pager, tensor);",
        cases("paging/"),
    ),
    Bug(
        "buffers-are-not-registered-again",
        "shim/cuda/paging/channels.c",
        "buffers_adopt(context);",
        "",
        cases("paging/"),
    ),
    Bug(
        "mover-stops-at-the-exit",
        "shim/cuda/paging/mover.c",
        "return !is_exiting || waiters;",
        "return !is_exiting;",
        cases("paging/"),
    ),
    Bug(
        "quick-list-lock-dropped",
        "pool/arena/quick_list.c",
        "  spin_lock(&lane->lock);\n" + FLUSH + "  spin_unlock(&lane->lock);\n",
        FLUSH,
        races("both_stores"),
    ),
    Bug(
        "teardown-is-not-awaited",
        "pool/cache/cache.c",
        "if (!block || !block->local->teardowns) return block;",
        "return block;",
        races("contexts_end"),
    ),
]
