"""Launch the plan of one call in about a microsecond, and bind it to new sizes in a few.

The words of its table are worked out once, as expressions in its symbols, and compiled to a Python function.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from operator import attrgetter, call
from typing import TYPE_CHECKING, Any

from braze.ir import dtypes
from braze.ir.evaluator import StepFailed
from braze.ir.kernel import Storage, is_fallible
from braze.ir.patterns import compiled
from braze.ir.symbolic import Index, ceildiv, evaluate
from braze.runtime import completion, memory, settings, threads
from braze.runtime.cpu import pool
from braze.runtime.executors import Binder
from braze.runtime.frames import ARENA_SLOT, ZERO_SLOT
from braze.runtime.lazy import Node, Signature, TensorType
from braze.runtime.settings import counters

if TYPE_CHECKING:
    from braze.runtime.cpu.executor import CpuPlan

# Temporaries lie end to end here. A call with more of them takes an ordinary launch, which packs them.
ARENA_BYTES = 32 << 20
BRIEF_WORK = 2_000_000
HEADER_WORDS = 2

_address = attrgetter("address")
_arena = memory.allocate(0)
_arena_bytes = 0


def _arena_for(size: int) -> memory.Buffer:
    """Nothing stays in it from one native call to the next, so all calls share it."""
    global _arena, _arena_bytes
    if size > _arena_bytes:
        _arena_bytes = max(2 * size, 1 << 20)
        _arena = memory.allocate_apart(_arena_bytes)
    return _arena


def binder(plan: CpuPlan, symbols: Sequence[str]) -> Binder | None:
    simple = all(step in plan.codes for step in plan.memory.steps) and not plan.preparations
    return _Binder(plan, symbols).bind if simple and not settings.guarded_side else None


class _Binder:
    def __init__(self, plan: CpuPlan, symbols: Sequence[str]) -> None:
        schedule, home = plan.memory.schedule, plan.memory.home
        self.steps: list[Any] = plan.memory.steps
        self.symbols, self.pool, self.threads = symbols, pool.pool(), threads.get_num_threads()
        # Which input, if any, each result is written over.
        self.over = [
            schedule.inputs.index(home[x]) if home[x] in schedule.inputs else None for x in schedule.outputs
        ]
        buffers = schedule.inputs + schedule.outputs
        self.places: dict[Storage, tuple[int, Index]] = {x: (2 + slot, 0) for slot, x in enumerate(buffers)}
        self.temporary_bytes: Index = 0
        for storage in plan.memory.lifetimes:
            self.places[storage] = (ARENA_SLOT, self.temporary_bytes)
            self.temporary_bytes += ceildiv(storage.nbytes, memory.ALIGNMENT) * memory.ALIGNMENT
        self.home = home
        words = [word for step in self.steps for word in self._words(plan, step, 2 + len(buffers))]
        codes = [plan.codes[step] for step in self.steps]
        scratch = f"-(-max({', '.join(str(x.scratch_bytes) for x in codes) or 0}, 0) // 4096) * 4096"
        work = " + ".join(f"({x.items}) * max({x.item_work}, 1)" for x in codes) or 0
        table = f"pack({len(codes)}, scratch := {scratch}, {', '.join(words)})"
        arena = f"scratch * {self.threads} + {self.temporary_bytes}"
        self.evaluate = compiled(", ".join(["pack", "grain", *symbols]), f"({table}, {arena}, {work})")
        self.pack_table = struct.Struct(f"{HEADER_WORDS + len(words)}q").pack
        numbers = "".join("d" if dtype is dtypes.float64 else "q" for dtype in schedule.number_types)
        self.pack_frame = struct.Struct(f"{2 + len(buffers)}q{numbers}").pack

    def _words(self, plan: CpuPlan, step: Any, first_number: int) -> list[str]:
        """Return a step's part of the table, as `scheduler` describes it."""
        code = plan.codes[step]
        interface, arguments = code.interface, []
        for storage in interface.storages:
            slot, offset = self.places[self.home[storage]]
            offset += interface.offsets[storage] * storage.dtype.itemsize
            arguments.append(
                (slot, f"scratch * {self.threads} + {offset}" if slot == ARENA_SLOT else str(offset))
            )
        arguments += [(first_number + number.detail, "0") for number in interface.numbers]
        arguments += [(ZERO_SLOT, symbol) for symbol in interface.symbols]
        grain = f"grain({code.items}, max({code.item_work}, 1), {self.threads})" if self.threads > 1 else 0
        outcome = interface.storages.index(step.writes[0]) if is_fallible(step) else -1
        words = [plan.loaded[step].addresses["kernel"], code.items, grain, outcome, len(arguments)]
        return [str(word) for word in (*words, *(word for pair in arguments for word in pair))]

    def bind(self, values: Sequence[int], results: Sequence[TensorType]) -> Callable[[Node], None] | None:
        bound = _Bound()
        bound.table, bound.size, work = self.evaluate(self.pack_table, pool.grain_for, *values)
        if bound.size > ARENA_BYTES:
            return None
        bound.arena = _arena if bound.size <= _arena_bytes else _arena_for(bound.size)
        bound.binder, bound.values, bound.results = self, values, results
        bound.base, bound.pack, bound.kernels = bound.arena.address, self.pack_frame, len(self.steps)
        bound.native = self.pool.run_briefly if work < BRIEF_WORK else self.pool.run
        bound.stored, bound.pointer = results[0].stored, self.pool.pointer
        bound.threaded = work >= pool.THREADED_WORK
        if len(results) > 1:
            bound.take = [memory.size_class(result.nbytes).take for result in results]
            return bound.run_several if self.over.count(None) == len(results) else None
        bound.take = memory.size_class(results[0].nbytes).take
        return bound.run_one if self.over[0] is None else bound.run_over


class _Bound:
    """A call's plan with its sizes known. One is made for every new size, so it is a single object."""

    __slots__ = (
        "arena", "base", "binder", "kernels", "native", "pack", "pointer", "results", "size", "stored",
        "table", "take", "threaded", "values",
    )  # fmt: skip
    arena: memory.Buffer
    base: int
    binder: _Binder
    kernels: int
    native: Callable[..., int]
    pack: Callable[..., bytes]
    pointer: Any
    results: Sequence[TensorType]
    size: int  # Of the arena.
    stored: Signature
    table: bytes
    take: Any  # Allocates the result, or is a list with one such function for each.
    threaded: bool
    values: Sequence[int]

    def _wake_pool(self) -> None:
        if self.binder.pool.threads != self.binder.threads:
            self.binder.pool.resize(self.binder.threads)

    def run_one(self, node: Node) -> None:
        # The local keeps the operands held, in case a signal handler realizes too.
        operands: Any = node.operands
        buffer = self.take()
        if (count := len(operands)) == 1:
            frame = self.pack(0, self.base, operands[0].buffer.address, buffer.address, *node.numbers)
        elif count == 2 and not node.numbers:
            left, right = operands
            frame = self.pack(0, self.base, left.buffer.address, right.buffer.address, buffer.address)
        else:
            words = [0, self.base]
            for operand in operands:
                words.append(operand.buffer.address)
            frame = self.pack(*words, buffer.address, *node.numbers)
        if self.threaded:
            self._wake_pool()
        if (step := self.native(self.table, frame, self.pointer)) >= 0:
            raise self._failure(step, frame)
        counters.kernels_launched += self.kernels
        if node.buffer is None:
            node.buffer, node.signature, node.operands = buffer, self.stored, ()

    def run_several(self, node: Node) -> None:
        operands: Any = node.operands
        picks, words, buffers = [*map(call, node.picks)], [0, self.base], []
        for pick in picks:
            if pick is not None and pick.signature.position is not None:
                break
        else:
            return
        for operand in operands:
            words.append(operand.buffer.address)
        for take in self.take:
            buffers.append(buffer := take())
            words.append(buffer.address)
        if self.threaded:
            self._wake_pool()
        if (step := self.native(self.table, frame := self.pack(*words, *node.numbers), self.pointer)) >= 0:
            raise self._failure(step, frame)
        counters.kernels_launched += self.kernels
        for pick, buffer, result in zip(picks, buffers, self.results):
            if pick is not None and pick.signature.position is not None:
                pick.buffer, pick.signature, pick.operands = buffer, result.stored, ()

    def run_over(self, node: Node) -> None:
        """The node must get its value the moment that its operand loses its own; see `completion`."""
        buffers: Any = [operand.buffer for operand in node.operands]
        buffer = buffers[self.binder.over[0]]
        frame = self.pack(0, self.base, *map(_address, buffers), buffer.address, *node.numbers)
        if self.threaded:
            self._wake_pool()
        outputs = completion.Unfinished((buffer,))
        outputs.outcome, outputs.needs = [], buffers
        # The write follows the checks in one native call, whose result only C code handles.
        outputs.rest = map(outputs.outcome.append, map(self.native, (self.table,), (frame,), (self.pointer,)))
        completion.due.append((outputs, (node,), (self.stored,)))
        completion.finish()
        counters.kernels_launched += self.kernels
        if outputs.outcome[0] >= 0:
            raise self._failure(outputs.outcome[0], frame)

    def _failure(self, step: int, frame: bytes) -> StepFailed:
        binder = self.binder
        sizes, kernel = dict(zip(binder.symbols, self.values)), binder.steps[step]
        slot, offset = binder.places[binder.home[kernel.writes[0]]]
        start = self.base + self.size - evaluate(binder.temporary_bytes, sizes)
        place = start if slot == ARENA_SLOT else struct.unpack_from("q", frame, 8 * slot)[0]
        offender = ctypes.c_int64.from_address(place + evaluate(offset, sizes)).value
        complaint = kernel.check.attributes["complaint"]
        return StepFailed(0, complaint.about(offender, evaluate(complaint.size, sizes)))
