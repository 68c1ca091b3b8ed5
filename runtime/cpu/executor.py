"""Plans on the CPU: a table runs each batch of their kernels in one native call."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

from braze.backends.llvm.points import KernelCode
from braze.ir import notes
from braze.ir.graph import Graph
from braze.ir.kernel import HostStep, Kernel, LoopStep, RoutineStep
from braze.ir.printer import graph_text
from braze.ir.symbolic import evaluate
from braze.runtime import completion, memory, plans, settings, threads
from braze.runtime.bounded import remember
from braze.runtime.cpu import kernels, plan_files, single_calls
from braze.runtime.cpu.plan_files import Compiled
from braze.runtime.cpu.pool import grain_for, pool
from braze.runtime.executors import Binder, Executor, Launch, Plan
from braze.runtime.frames import Frame
from braze.runtime.host_steps import run_host_step
from braze.runtime.kernel_plans import KernelPlan
from braze.runtime.memory import Buffer
from braze.runtime.settings import counters
from braze.runtime.stepping import Stepper

LOADED_PREPARERS = 256
KEPT_ARENA_BYTES = 1 << 30

_address = attrgetter("address")


class _Arena:
    """The temporaries of whichever plan is running. One for all keeps them in the cache."""

    buffer = memory.allocate(0)
    size = 0

    @classmethod
    def grown(cls, size: int) -> Buffer:
        capacity = size if settings.guarded_side else memory.rounded_capacity(size)
        buffer = memory.allocate_apart(capacity)
        if capacity <= KEPT_ARENA_BYTES:
            cls.buffer, cls.size = buffer, capacity
        return buffer


_preparers: dict[str, Launch] = {}
plans.caches.append(_preparers)


def _preparer(graph: Graph) -> tuple[str, Launch]:
    """Return a name for what `graph` computes from a weight, and its launch. Like layers share both."""
    name = graph_text(graph)
    if name not in _preparers:
        plan = CpuExecutor().kept_plan(name, lambda: CpuPlan(_compile(graph.copy(), ())), {})
        remember(_preparers, name, plan.bind({}), LOADED_PREPARERS)
    return name, _preparers[name]


class CpuPlan(KernelPlan):
    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.memory, self.codes = compiled, compiled.memory, compiled.codes
        self.bodies = {step: CpuPlan(body) for step, body in compiled.bodies.items()}
        self.log()
        self.loaded = {step: kernels.load(code.text, code.routines) for step, code in self.codes.items()}
        self.fixed_entries: dict[Kernel, tuple[int, bytes]] = {}
        self.latest_layout: object = None
        self.preparations = [(x.position, *_preparer(x.graph)) for x in self.memory.schedule.preparations]

    def bind(self, sizes: Mapping[str, int]) -> Launch:
        return _Launch(self, sizes).run

    def source(self, kernel: Kernel) -> str:
        return self.codes[kernel].text

    def assembly(self, kernel: Kernel) -> str:
        return kernels.assembly(self.codes[kernel])

    def prepare(self, inputs: list[Buffer]) -> None:
        for position, name, prepare in self.preparations:
            weight = inputs[position]
            packed = weight.facts and weight.facts.get(name)
            inputs.append(packed or weight.remember(name, completion.completed(prepare([weight], ()))[0]))

    def stepper(self, sizes: Mapping[str, int]) -> Stepper:
        launch = _Launch(self, sizes)
        pool, tables = launch.pool, {kernel: launch.table([kernel]) for kernel in self.codes}

        def prepare(inputs: list[Buffer]) -> None:
            self.prepare(inputs)
            pool.resize(launch.threads)

        return Stepper(
            self.memory,
            launch.frame,
            lambda x, frame: (
                pool.run(tables[x], frame, pool.pointer) if x in tables else launch.apart(x)(frame)
            ),
            prepare,
        )


def _compile(graph: Graph, donated: Sequence[int]) -> Compiled:
    plan = kernels.kernels_for(graph, donated)
    codes = {x: kernels.kernel_code(x, plan) for x in plan.steps if isinstance(x, (Kernel, RoutineStep))}
    token = notes.listener.set(None)  # A body's passes are no part of this plan's story.
    try:
        loops = [step for step in plan.steps if isinstance(step, LoopStep)]
        return Compiled(plan, codes, {x: _compile(x.node.attributes["body"].graph(), ()) for x in loops})
    finally:
        notes.listener.reset(token)


class _Rounds:
    """A loop with its sizes known. Each round finds its rows by the addresses in its body's frame."""

    def __init__(self, step: LoopStep, plan: CpuPlan, outer: Frame) -> None:
        body, sizes = step.node.attributes["body"], outer.sizes
        self.step, self.outer, self.launch = step, outer, _Launch(plan, sizes)
        self.count = count = evaluate(step.node.attributes["results"][0][0][0], sizes)
        self.table = self.launch.table(plan.memory.steps)
        schedule, slots = plan.memory.schedule, range(2, self.launch.frame.first_number)
        results, direction = slots[len(schedule.inputs) :], -1 if body.reverse else 1
        moving = {*slots[len(body.states) :][: len(body.rows)], *results}
        widths = [evaluate(x.nbytes, sizes) for x in schedule.inputs + schedule.outputs]
        self.widths = widths[: len(step.reads)]
        self.starts = [(count - 1) * body.reverse * width * (x in moving) for x, width in zip(slots, widths)]
        # A state is the row that the round before wrote.
        sources = [0, 1, *results[: len(body.states)], *slots[len(body.states) :]]
        strides = [0, 0, *(direction * width * (x in moving) for x, width in zip(slots, widths))]
        self.moves = struct.pack(
            f"{1 + 2 * len(sources)}q", len(sources), *itertools.chain(*zip(sources, strides))
        )

    def run(self, frame: bytes) -> None:
        launch, locate = self.launch, functools.partial(self.outer.address, frame)
        inputs = [memory.borrow(locate(x), width, None) for x, width in zip(self.step.reads, self.widths)]
        launch.plan.prepare(inputs)
        arena, addresses = (
            memory.allocate(launch.frame.arena_bytes),
            [*map(_address, inputs), *map(locate, self.step.writes)],
        )
        words = launch.frame.pack(0, arena.address, *map(operator.add, addresses, self.starts))
        launch.pool.repeat(
            self.table, ctypes.create_string_buffer(words), launch.pool.address, self.count, self.moves
        )
        counters.kernels_launched += self.count * len(launch.plan.memory.steps)


def _has_one_size(code: KernelCode) -> bool:
    """A routine learns its count of rows from its items, and not from a symbol."""
    return not code.interface.symbols and isinstance(code.items, int)


class _Launch:
    def __init__(self, plan: CpuPlan, sizes: Mapping[str, int]) -> None:
        self.plan = plan
        self.pool = pool()
        self.pool_pointers = repeat(self.pool.pointer)
        self.threads = threads.get_num_threads()
        scratch = max((evaluate(code.scratch_bytes, sizes) for code in plan.codes.values()), default=0)
        self.scratch = memory.rounded_capacity(-(-scratch // 4096) * 4096)
        self.frame = Frame(plan.memory, sizes, memory.ALIGNMENT, self.scratch * self.threads)
        self.allocators = [memory.size_class(size).take for size in self.frame.fresh_bytes]
        # As a sequence grows, most kernels keep their sizes and places, and so their entries in the tables.
        layout = (self.threads, self.frame.places)
        known = plan.fixed_entries if layout == plan.latest_layout else {}
        self.entries = {kernel: known.get(kernel) or self._entry(kernel) for kernel in plan.codes}
        if not known:
            fixed = {kernel: x for kernel, x in self.entries.items() if _has_one_size(plan.codes[kernel])}
            plan.fixed_entries, plan.latest_layout = fixed, layout
        checked, rest = completion.batches(plan.memory.steps, lambda kernel: self.entries[kernel][0])
        self.actions: list[tuple[bytes | None, Any]] = [
            (self.table(s), s) if s[0] in plan.codes else (None, self.apart(s[0])) for s in checked
        ]
        self.rest, self.rest_kernels = list(map(self.table, rest)), sum(map(len, rest))

    def apart(self, step: HostStep) -> Callable[[bytes], None]:
        """Return what runs a step that has no entry in a table, given a frame."""
        if isinstance(step, LoopStep):
            return _Rounds(step, self.plan.bodies[step], self.frame).run
        return functools.partial(run_host_step, step, self.frame)

    def _entry(self, kernel: Kernel) -> tuple[int, bytes]:
        """Return a kernel's work, and its words in a table."""
        code, sizes = self.plan.codes[kernel], self.frame.sizes
        items, work = evaluate(code.items, sizes), max(evaluate(code.item_work, sizes), 1)
        grain = grain_for(items, work, self.threads)
        outcome = -1 if kernel.check is None else code.interface.storages.index(kernel.writes[0])
        arguments = self.frame.arguments(code.interface)
        words = [self.plan.loaded[kernel].addresses["kernel"], items, grain, outcome, len(arguments)]
        words += itertools.chain.from_iterable(arguments)
        return items * work, struct.pack(f"{len(words)}q", *words)

    def table(self, steps: Sequence[Any]) -> bytes:
        return struct.pack("2q", len(steps), self.scratch) + b"".join([self.entries[x][1] for x in steps])

    def run(self, inputs: list[Buffer], numbers: Sequence[Any]) -> list[Buffer]:
        if self.plan.preparations:
            self.plan.prepare(inputs)
        layout, pool, arena = self.frame, self.pool, _Arena.buffer
        if completion.depth > 1:
            arena = memory.allocate(layout.arena_bytes)  # The plan that was interrupted may be using it.
        elif layout.arena_bytes > _Arena.size or settings.guarded_side:
            arena = _Arena.grown(layout.arena_bytes)
        if pool.threads != self.threads:
            pool.resize(self.threads)
        for take in self.allocators:
            inputs.append(take())
        frame = layout.pack(0, arena.address, *map(_address, inputs), *numbers)
        for table, steps in self.actions:
            if table is None:
                steps(frame)
                continue
            failed = pool.run(table, frame, pool.pointer)
            counters.kernels_launched += len(steps)
            if failed >= 0:
                outcome = ctypes.c_int64.from_address(layout.address(frame, steps[failed].writes[0]))
                raise layout.failure(steps[failed], outcome.value)
        counters.kernels_launched += self.rest_kernels
        outputs = completion.Unfinished(map(inputs.__getitem__, layout.outputs))
        outputs.needs = self, arena, inputs
        outputs.rest = map(pool.run, self.rest, repeat(frame), self.pool_pointers)
        return outputs


class CpuExecutor(Executor):
    resumes = True
    keeps_plans = True

    def plan(self, graph: Graph, donated: Sequence[int]) -> Plan:
        return CpuPlan(_compile(graph, donated))

    def kept_plan(self, name: str, build: Callable[[], Plan], guards: dict[str, None]) -> Plan:
        if (found := plan_files.load(name)) is not None:
            guards.update(found[1])
            return CpuPlan(found[0])
        plan = build()
        assert isinstance(plan, CpuPlan)
        plan_files.save(name, plan.compiled, guards)
        return plan

    def binder(self, plan: Plan, symbols: Sequence[str]) -> Binder | None:
        assert isinstance(plan, CpuPlan)
        return single_calls.binder(plan, symbols)


def create_executor(device: str) -> Executor:
    return CpuExecutor()
