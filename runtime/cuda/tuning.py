"""Chooses among a kernel's tilings by timing them, once for each class of shapes and each kind of GPU."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np
import triton
from numpy.typing import NDArray

from braze.backends import disk_cache
from braze.backends.triton import compiler
from braze.backends.triton.writer import TritonCode, power_of_two_above
from braze.ir import dtypes, symbolic
from braze.ir.costs import moved_bytes, product_flops
from braze.ir.kernel import Indirect, Kernel, Storage, count
from braze.ir.symbolic import hint
from braze.runtime import settings
from braze.runtime.cuda import launches
from braze.runtime.cuda.memory import DeviceMemory
from braze.runtime.frames import ZERO_SLOT
from braze.runtime.memory import Buffer, OutOfMemoryError

# With fewer points, such as multiply-adds, a kernel takes a few microseconds whatever its tiling.
TUNED_WORK = 1 << 22
# Compiling the other tilings takes seconds, so a class of kernels must first have run for this long.
EARNED_SECONDS = 0.25
# Roughly what a large GPU can do. They only decide when tuning is due.
BYTES_PER_SECOND, HALF_FLOPS, FULL_FLOPS = 2e12, 4e14, 4e13
TIMED_RUNS = 4
PATTERN_ELEMENTS = 1 << 16


def shape_class(kernel: Kernel) -> str:
    """Name the kernels that the same tiling should suit."""

    def pattern(index: symbolic.Index) -> list[bool]:
        return [symbolic.same(kernel.stride(index, axis) or 0, 1) for axis in kernel.axes]

    extents = [power_of_two_above(hint(axis.extent)) for axis in (*kernel.axes, *kernel.features)]
    accesses = [(access.storage.dtype.name, pattern(access.index)) for access in kernel.accesses]
    return f"{kernel.form.value} {extents} {accesses} {settings.allow_tf32}"


def floor_seconds(kernel: Kernel, sizes: Mapping[str, int]) -> float:
    half = any(x.op == "dot" and x.operands[0].dtype.is_half for x in kernel.scalars)
    arithmetic = product_flops(kernel, sizes) / (HALF_FLOPS if half else FULL_FLOPS)
    return max(arithmetic, moved_bytes(kernel, sizes) / BYTES_PER_SECOND)


def runs_per_credit(seconds: float) -> int:
    """Return how many runs of this length may pass between two looks at what has been earned."""
    return max(int(EARNED_SECONDS / 8 / seconds), 1) if seconds else 1 << 62


def _runs_on_zero_indices(kernel: Kernel) -> bool:
    """Zero is a valid start for any slice, but another index computed from it may leave its buffer."""
    return all(
        atom.high is not None and atom.scalar.op in ("number", "load")
        for index in kernel.indices
        for atom in symbolic.atoms(index)
        if isinstance(atom, Indirect)
    )


def _sample(dtype: dtypes.dtype) -> NDArray[np.uint8]:
    """Zeros would draw less power, and so run faster than real data. Wide integers may be indices."""
    random = np.random.default_rng(0)
    if dtype.is_floating_point:
        values = random.standard_normal(PATTERN_ELEMENTS)
    elif dtype is not dtypes.bool_ and dtype.itemsize == 1:
        values = random.uniform(0, 128, PATTERN_ELEMENTS)
    else:
        values = np.full(PATTERN_ELEMENTS, float(dtype is dtypes.bool_))
    return values.astype(dtype.numpy).view(np.uint8)


class Tuner:
    def __init__(self, memory: DeviceMemory) -> None:
        self.memory, self.gpu = memory, memory.gpu
        self.chosen: dict[str, int] = {}
        self.events = [self.gpu.call("cuEventCreate", 0) for _ in range(2)]

    def _key(self, kernel: Kernel, codes: Sequence[TritonCode]) -> str:
        tilings = repr([code.tiling for code in codes])
        return disk_cache.key_of("tiling", shape_class(kernel), tilings, self.gpu.name, triton.__version__)

    def known(self, kernel: Kernel, codes: Sequence[TritonCode]) -> TritonCode | None:
        """Return the tiling to keep, or None if only timing can tell."""
        small = hint(count([*kernel.axes, *kernel.features[:1]])) < TUNED_WORK
        # Another tiling adds in another order.
        if len(codes) == 1 or small or settings.deterministic or not _runs_on_zero_indices(kernel):
            return codes[0]
        key = self._key(kernel, codes)
        if key not in self.chosen and (stored := disk_cache.load(key)) is not None:
            self.chosen[key] = int(stored)
        return codes[self.chosen[key]] if key in self.chosen else None

    def earning(self, seconds: Mapping[Kernel, float]) -> list[Kernel]:
        """Return the kernels whose classes have run for long enough."""
        if settings.tunes_at_once or sum(seconds.values()) < EARNED_SECONDS:
            return list(seconds) if settings.tunes_at_once else []
        classes, totals = {kernel: shape_class(kernel) for kernel in seconds}, collections.Counter[str]()
        for kernel, name in classes.items():
            totals[name] += seconds[kernel]  # type: ignore[assignment]
        return [kernel for kernel, name in classes.items() if totals[name] >= EARNED_SECONDS]

    def tune(self, choices: Mapping[Kernel, Sequence[TritonCode]]) -> None:
        due = {self._key(*pair): pair[1] for pair in choices.items() if self.known(*pair) is None}
        sources = [code.specialised(code.typical_sizes) for codes in due.values() for code in codes]
        compiler.binaries(sources, self.gpu.capability)
        for key, codes in due.items():
            try:
                buffers = {storage: self._filled(storage) for storage in codes[0].interface.storages}
                times = [self._time(code, buffers) for code in codes]
            except OutOfMemoryError:
                continue  # The real buffers may well fit where a second set does not.
            self.chosen[key] = int(np.argmin(times))
            disk_cache.save(key, str(self.chosen[key]).encode())

    def _filled(self, storage: Storage) -> Buffer:
        size = hint(storage.nbytes)
        buffer, pattern = self.memory.allocate(size), _sample(storage.dtype)[:size]
        self.memory.write(buffer.address, pattern)
        done = pattern.size
        while done < size:
            self.memory.copy(buffer.address + done, buffer.address, min(done, size - done))
            done *= 2
        return buffer

    def _time(self, code: TritonCode, buffers: Mapping[Storage, Buffer]) -> float:
        gpu, interface, source = self.gpu, code.interface, code.specialised(code.typical_sizes)
        if launches.shortage(gpu, compiler.binary(source, gpu.capability)):
            return np.inf
        status = self._filled(Storage(dtypes.int64, 1))
        words = [
            buffers[x].address + hint(interface.offsets[x]) * x.dtype.itemsize for x in interface.storages
        ]
        words += [0] * len(interface.numbers) + [hint(x.index) for x in interface.symbols] + [status.address]
        launch = (launches.load(gpu, source), hint(code.programs), [(ZERO_SLOT, word) for word in words])
        # As a graph, so that Python's time between launches does not count.
        batch, frame = launches.Batch(gpu, [launch] * TIMED_RUNS, runs_before_graph=0), np.zeros(1, np.int64)
        batch.run(frame)
        return self.seconds(batch, frame)

    def seconds(self, batch: launches.Batch, frame: NDArray[np.int64]) -> float:
        """Run a batch, and wait for the time that the GPU took over it."""
        gpu, (begin, end) = self.gpu, self.events
        gpu.call("cuEventRecord", begin, gpu.stream)
        batch.run(frame)
        gpu.call("cuEventRecord", end, gpu.stream)
        gpu.synchronize()
        milliseconds: float = gpu.call("cuEventElapsedTime", begin, end)
        return milliseconds / 1000
