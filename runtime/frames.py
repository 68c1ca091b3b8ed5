"""Where a plan's buffers lie on each run, for any backend.

A run fills a *frame* of 64-bit words: zero, the arena's address, the inputs' addresses, those of the
outputs that need a buffer of their own, and the run-time numbers. Every kernel argument is then one
word of the frame plus a constant, so that only the frame changes from run to run.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping

from braze.backends.interface import Interface
from braze.ir import dtypes
from braze.ir.evaluator import StepFailed
from braze.ir.kernel import Kernel, Storage
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.symbolic import evaluate
from braze.runtime import settings

ZERO_SLOT, ARENA_SLOT = 0, 1


class Frame:
    """A memory plan with its sizes known. The first `reserved` bytes of the arena are the caller's."""

    def __init__(self, plan: MemoryPlan, sizes: Mapping[str, int], alignment: int, reserved: int = 0) -> None:
        schedule = plan.schedule
        self.home, self.sizes = plan.home, sizes
        fresh = [storage for storage in schedule.outputs if plan.home[storage] is storage]
        offsets, temporary_bytes = plan.offsets(sizes, alignment)
        if settings.guarded_side:
            # Each temporary needs a buffer of its own to lie against a guard page.
            fresh, offsets, temporary_bytes = fresh + list(offsets), {}, 0
        self.fresh_bytes = [evaluate(storage.size, sizes) * storage.dtype.itemsize for storage in fresh]
        buffers = {storage: position for position, storage in enumerate(schedule.inputs + fresh)}
        # Each output's position among the inputs followed by the fresh buffers.
        self.outputs = [buffers[plan.home[storage]] for storage in schedule.outputs]
        self.first_number = 2 + len(buffers)
        self.arena_bytes = reserved + temporary_bytes
        self.places = {storage: (2 + position, 0) for storage, position in buffers.items()}
        self.places |= {storage: (ARENA_SLOT, reserved + offset) for storage, offset in offsets.items()}
        numbers = "".join("d" if dtype is dtypes.float64 else "q" for dtype in schedule.number_types)
        self.pack = struct.Struct(f"{self.first_number}q{numbers}").pack

    def place(self, storage: Storage) -> tuple[int, int]:
        return self.places[self.home[storage]]

    def address(self, frame: bytes, storage: Storage) -> int:
        slot, offset = self.place(storage)
        address: int = struct.unpack_from("q", frame, 8 * slot)[0] + offset
        return address

    def arguments(self, interface: Interface) -> list[tuple[int, int]]:
        """Return each argument of a kernel as a slot and a number to add."""
        pointers = []
        for storage in interface.storages:
            slot, offset = self.place(storage)
            pointers.append(
                (slot, offset + evaluate(interface.offsets[storage], self.sizes) * storage.dtype.itemsize)
            )
        numbers = [(self.first_number + number.detail, 0) for number in interface.numbers]
        return pointers + numbers + [(ZERO_SLOT, self.sizes[symbol]) for symbol in interface.symbols]

    def failure(self, kernel: Kernel, offender: int) -> StepFailed:
        assert kernel.check is not None
        complaint = kernel.check.attributes["complaint"]
        error = complaint.about(offender, evaluate(complaint.size, self.sizes))
        return StepFailed(kernel.check.attributes["origin"], error)
