"""Run and time workloads on one library, inside that library's process."""

import gc
from collections.abc import Iterator
from itertools import cycle
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.libraries import LIBRARIES, Eager, Tensors
from benchmarks.workload import Array, Step, Workload
from benchmarks.workloads import find

# More than one, so that a stale result or a wrong optimizer state shows.
CHECKED_STEPS = 3


class Runner:
    workload: Workload
    step: Step
    inputs: Iterator[Tensors]

    def start(self, library: str, device: str) -> str:
        """Import the library and return its version."""
        self.library = LIBRARIES[library](device)
        self.device = device
        return str(getattr(self.library.module, "__version__", "unknown"))

    def load(self, name: str) -> float:
        """Make this the current workload. Returns the seconds that its first call took."""
        self.workload = find(name, self.device)
        random = np.random.default_rng(0)
        self.inputs = cycle([self._draw_inputs(random) for _ in range(self.workload.input_sets)])
        self.step = self.library.build(self.workload)
        if self.workload.drive:
            self.step = self.workload.drive(self.step, self._realized)
        # Free the previous workload's cycles now rather than inside a timed call.
        gc.collect()
        return self.time(1)

    def results(self) -> list[Array]:
        """Every result of the next few steps."""
        with self.library.mode(self.workload):
            return [self.library.to_numpy(tensor) for _ in range(CHECKED_STEPS) for tensor in self._call()]

    def time(self, iterations: int) -> float:
        """Mean seconds per step. A GPU is waited for once, at the end, as a training loop would."""
        with self.library.mode(self.workload):
            start = perf_counter()
            for _ in range(iterations - 1):
                self._call()
            latest = self._call()
            self.library.synchronize(latest)
            # Releasing a large result takes time too, and every other iteration paid for it.
            del latest
            return (perf_counter() - start) / iterations

    def turn(self, iterations: int) -> float:
        """As `time`, after one call that wakes the threads and refills the caches."""
        self.time(1)
        return self.time(iterations)

    def peak_bytes(self, name: str) -> int:
        """The most memory that a workload's first steps take beyond the import. Needs a fresh process."""
        assert isinstance(self.library, Eager)
        imported = self.library.settled_bytes()
        self.load(name)
        self.time(CHECKED_STEPS - 1)
        return self.library.peak_bytes() - imported

    def peak_flops(self) -> float:
        return float(self.library.module.debug.peak_flops())

    def _call(self) -> Tensors:
        results = self.step(*next(self.inputs))
        tensors = results if isinstance(results, tuple) else (results,)
        self.library.realize(tensors)
        return tensors

    def _realized(self, tensor: Any) -> Any:
        self.library.realize((tensor,))
        return tensor

    def _draw_inputs(self, random: np.random.Generator) -> Tensors:
        tensors = tuple(
            self.library.tensor(array, self.workload.dtype, index < self.workload.differentiable_inputs)
            for index, array in enumerate(self.workload.draw_inputs(random))
        )
        self.library.realize(tensors)
        self.library.synchronize(tensors)
        return tensors
