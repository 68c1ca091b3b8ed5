"""Chooses a matmul's tiling by timing the candidates, once for each class of shapes and each kind of GPU."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np
import triton

from braze.backends import disk_cache
from braze.backends.triton import compiler, matmul
from braze.backends.triton.writer import TritonCode
from braze.ir.kernel import Kernel, count
from braze.ir.symbolic import hint
from braze.runtime import settings
from braze.runtime.cuda import launches
from braze.runtime.cuda.memory import DeviceMemory
from braze.runtime.frames import ZERO_SLOT

# Below this many multiply-adds a product takes a few microseconds whatever its tiling.
TUNED_WORK = 1 << 26
TIMED_RUNS = 5


class Tuner:
    def __init__(self, memory: DeviceMemory) -> None:
        self.memory, self.gpu = memory, memory.gpu
        self.chosen: dict[str, matmul.Tiling] = {}

    def __call__(self, kernel: Kernel, generate: Callable[[matmul.Tiling], TritonCode]) -> matmul.Tiling:
        candidates = matmul.tilings(kernel, settings.allow_tf32)
        fitting = (x for x in candidates if self._fits(generate(x)))
        if hint(count(kernel.axes)) < TUNED_WORK:
            return next(fitting, candidates[0])
        shapes = matmul.shape_class(kernel, settings.allow_tf32)
        key = disk_cache.key_of("tiling", shapes, repr(candidates), self.gpu.name, triton.__version__)
        if key not in self.chosen:
            if (stored := disk_cache.load(key)) is None:
                best = min(fitting, key=lambda tiling: self._time(generate(tiling)), default=candidates[0])
                stored = json.dumps(best).encode()
                disk_cache.save(key, stored)
            self.chosen[key] = matmul.Tiling(*json.loads(stored))
        # Another epilogue in the same class may need more shared memory.
        return next((x for x in (self.chosen[key], *candidates) if self._fits(generate(x))), candidates[0])

    def _fits(self, code: TritonCode) -> bool:
        binary = compiler.binary(code.source, self.gpu.capability)
        settings.counters.kernels_compiled += binary.compiled
        return binary.shared_bytes <= self.gpu.shared_limit

    def _time(self, code: TritonCode) -> float:
        """Return a kernel's milliseconds on scratch buffers. Zero is a valid start for any slice."""
        gpu, interface = self.gpu, code.interface
        buffers = [self.memory.allocate(hint(storage.nbytes)) for storage in interface.storages]
        words = [
            b.address + hint(interface.offsets[x]) * x.dtype.itemsize
            for b, x in zip(buffers, interface.storages)
        ]
        words += [0] * len(interface.numbers) + [hint(symbol.index) for symbol in interface.symbols]
        launch = (launches.load(gpu, code.source), hint(code.programs), [(ZERO_SLOT, word) for word in words])
        stretch, frame = launches.Stretch(gpu, [launch]), np.zeros(1, np.int64)
        begin, end = gpu.call("cuEventCreate", 0), gpu.call("cuEventCreate", 0)
        for event in (begin, end):
            gpu.release_with(stretch, "cuEventDestroy", event)
        for event, runs in ((begin, 1), (end, TIMED_RUNS)):
            for _ in range(runs):
                stretch.run(frame)
            gpu.call("cuEventRecord", event, gpu.stream)
        gpu.synchronize()
        milliseconds: float = gpu.call("cuEventElapsedTime", begin, end)
        return milliseconds
