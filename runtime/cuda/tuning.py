"""Chooses among a kernel's tilings by timing them, once for each class of shapes and each kind of GPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import triton

from braze.backends import disk_cache
from braze.backends.triton import compiler
from braze.backends.triton.writer import TritonCode, power_of_two_above
from braze.ir import symbolic
from braze.ir.kernel import Indirect, Kernel, count
from braze.ir.symbolic import hint
from braze.runtime import settings
from braze.runtime.cuda import launches
from braze.runtime.cuda.memory import DeviceMemory
from braze.runtime.frames import ZERO_SLOT
from braze.runtime.memory import OutOfMemoryError

# With fewer points, such as multiply-adds, a kernel takes a few microseconds whatever its tiling.
TUNED_WORK = 1 << 26
TIMED_RUNS = 4


def shape_class(kernel: Kernel) -> str:
    """Name the kernels that the same tiling should suit."""

    def pattern(index: symbolic.Index) -> list[bool]:
        return [symbolic.same(kernel.stride(index, axis) or 0, 1) for axis in kernel.axes]

    extents = [power_of_two_above(hint(axis.extent)) for axis in (*kernel.axes, *kernel.features)]
    accesses = [(access.storage.dtype.name, pattern(access.index)) for access in kernel.accesses]
    return f"{kernel.form.value} {extents} {accesses} {settings.allow_tf32}"


def _runs_on_zeros(kernel: Kernel) -> bool:
    """Zero is a valid start for any slice, but another index computed from it may leave its buffer."""
    return all(
        atom.high is not None and atom.scalar.op in ("number", "load")
        for index in kernel.indices
        for atom in symbolic.atoms(index)
        if isinstance(atom, Indirect)
    )


class Tuner:
    def __init__(self, memory: DeviceMemory) -> None:
        self.memory, self.gpu = memory, memory.gpu
        self.chosen: dict[str, int] = {}

    def __call__(self, kernel: Kernel, codes: Sequence[TritonCode]) -> TritonCode:
        work = hint(count([*kernel.axes, *kernel.features[:1]]))
        best = self._fastest(kernel, codes) if work >= TUNED_WORK else 0
        # Another epilogue in the same class may need more shared memory. If none fits, loading says so.
        return next(filter(self._fits, [codes[best], *codes]), codes[0])

    def _fastest(self, kernel: Kernel, codes: Sequence[TritonCode]) -> int:
        tilings = repr([code.tiling for code in codes])
        key = disk_cache.key_of("tiling", shape_class(kernel), tilings, self.gpu.name, triton.__version__)
        if key not in self.chosen:
            if (stored := disk_cache.load(key)) is None:
                if not _runs_on_zeros(kernel):
                    return 0
                try:
                    times = [self._time(code) if self._fits(code) else np.inf for code in codes]
                except OutOfMemoryError:
                    return 0  # The real buffers may well fit where a second set does not.
                disk_cache.save(key, stored := str(np.argmin(times)).encode())
            self.chosen[key] = int(stored)
        return self.chosen[key]

    def _fits(self, code: TritonCode) -> bool:
        binary = compiler.binary(code.source, self.gpu.capability)
        settings.counters.kernels_compiled += binary.compiled
        return not launches.shortage(self.gpu, binary)

    def _time(self, code: TritonCode) -> float:
        """Return the milliseconds that a few runs of a kernel take on buffers of zeros."""
        gpu, interface = self.gpu, code.interface
        buffers = {storage: self.memory.allocate(hint(storage.nbytes)) for storage in interface.storages}
        words = []
        for storage, buffer in buffers.items():
            gpu.call("cuMemsetD8Async", buffer.address, 0, hint(storage.nbytes), gpu.stream)
            words.append(buffer.address + hint(interface.offsets[storage]) * storage.dtype.itemsize)
        words += [0] * len(interface.numbers) + [hint(symbol.index) for symbol in interface.symbols]
        launch = (launches.load(gpu, code.source), hint(code.programs), [(ZERO_SLOT, word) for word in words])
        # As a graph, so that Python's time between launches does not count.
        batch = launches.Batch(gpu, [launch] * TIMED_RUNS, runs_before_graph=0)
        begin, end = gpu.call("cuEventCreate", 0), gpu.call("cuEventCreate", 0)
        for event in (begin, end):
            gpu.when_dead(batch, "cuEventDestroy", event)
            batch.run(np.zeros(1, np.int64))
            gpu.call("cuEventRecord", event, gpu.stream)
        gpu.synchronize()
        milliseconds: float = gpu.call("cuEventElapsedTime", begin, end)
        return milliseconds
