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
from braze.ir.kernel import Kernel, Storage, is_fallible
from braze.ir.patterns import compiled
from braze.ir.symbolic import Index, ceildiv, evaluate
from braze.runtime import completion, memory, settings, threads
from braze.runtime.cpu.pool import grain_for, pool
from braze.runtime.executors import Binder
from braze.runtime.frames import ARENA_SLOT, ZERO_SLOT
from braze.runtime.lazy import Node, TensorType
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
        self.symbols, self.threads = symbols, threads.get_num_threads()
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
        work = " + ".join(f"({x.items}) * ({x.item_work})" for x in codes) or 0
        table = f"pack({len(codes)}, scratch := {scratch}, {', '.join(words)})"
        arena = f"scratch * {self.threads} + {self.temporary_bytes}"
        self.evaluate = compiled(", ".join(["pack", "grain", *symbols]), f"({table}, {arena}, {work})")
        self.pack_table = struct.Struct(f"{HEADER_WORDS + len(words)}q").pack
        numbers = "".join("d" if dtype is dtypes.float64 else "q" for dtype in schedule.number_types)
        self.pack_frame = struct.Struct(f"{2 + len(buffers)}q{numbers}").pack

    def _words(self, plan: CpuPlan, step: Kernel, first_number: int) -> list[str]:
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
        table, size, work = self.evaluate(self.pack_table, grain_for, *values)
        if size > ARENA_BYTES:
            return None
        arena, workers, count, kernels = _arena_for(size), pool(), self.threads, len(self.steps)
        native = workers.run_briefly if work < BRIEF_WORK else workers.run
        pack, pointer, base = self.pack_frame, workers.pointer, arena.address

        def fail(step: int, frame: bytes) -> StepFailed:
            sizes, kernel = dict(zip(self.symbols, values)), self.steps[step]
            slot, offset = self.places[self.home[kernel.writes[0]]]
            start = arena.address + size - evaluate(self.temporary_bytes, sizes)
            place = start if slot == ARENA_SLOT else struct.unpack_from("q", frame, 8 * slot)[0]
            offender = ctypes.c_int64.from_address(place + evaluate(offset, sizes)).value
            complaint = kernel.check.attributes["complaint"]
            return StepFailed(0, complaint.about(offender, evaluate(complaint.size, sizes)))

        def run_one(node: Node) -> None:
            # The local keeps the operands held, in case a signal handler realizes too.
            operands, words = node.operands, [0, base]
            for operand in operands:
                words.append(operand.buffer.address)  # type: ignore[union-attr]
            buffer = take()
            if workers.threads != count:
                workers.resize(count)
            if (step := native(table, frame := pack(*words, buffer.address, *node.numbers), pointer)) >= 0:
                raise fail(step, frame)
            counters.kernels_launched += kernels
            if node.buffer is None:
                node.buffer, node.signature, node.operands = buffer, stored, ()

        def run_several(node: Node) -> None:
            operands, words, picks = node.operands, [0, base], [*map(call, node.picks)]
            if not any([pick.operands for pick in picks if pick is not None]):
                return
            words += [operand.buffer.address for operand in operands]  # type: ignore[union-attr]
            buffers = [*map(call, takes)]
            if workers.threads != count:
                workers.resize(count)
            frame = pack(*words, *map(_address, buffers), *node.numbers)
            if (step := native(table, frame, pointer)) >= 0:
                raise fail(step, frame)
            counters.kernels_launched += kernels
            for pick, buffer, result in zip(picks, buffers, results):
                if pick is not None and pick.operands:
                    pick.buffer, pick.signature, pick.operands = buffer, result.stored, ()

        def run_over(node: Node) -> None:
            """The node must get its value the moment that its operand loses its own; see `completion`."""
            buffers: Any = [operand.buffer for operand in node.operands]
            buffer, outcome = buffers[self.over[0]], list[int]()
            frame = pack(0, base, *map(_address, buffers), buffer.address, *node.numbers)
            if workers.threads != count:
                workers.resize(count)
            outputs = completion.Unfinished((buffer,))
            # The write follows the checks in one native call, whose result only C code handles.
            outputs.rest = map(outcome.append, map(native, (table,), (frame,), (pointer,)))
            outputs.outcome, outputs.needs = outcome, buffers
            completion.due.append((outputs, (node,), (stored,)))
            completion.finish()
            counters.kernels_launched += kernels
            if outcome[0] >= 0:
                raise fail(outcome[0], frame)

        stored = results[0].stored
        if len(results) > 1:
            takes = [memory.size_class(result.nbytes).take for result in results]
            return run_several if self.over.count(None) == len(results) else None
        take = memory.size_class(results[0].nbytes).take
        return run_one if self.over[0] is None else run_over
