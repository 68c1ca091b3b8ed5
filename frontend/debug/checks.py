"""The mode that checks each kernel against the reference evaluator."""

from __future__ import annotations

from braze.core.backward.watchers import Block
from braze.debug.timings import PlanTimings
from braze.runtime.tracing.comparison import Comparison
from braze.runtime.tracing.observers import Run


class KernelMismatch(RuntimeError):
    """A generated kernel and the reference evaluator disagree by more than rounding explains."""


class check_kernels(Block):
    """Within `with`, raise `KernelMismatch` for the first kernel whose results differ from the reference's.

    `checked` counts the kernel runs that were compared.
    """

    def __init__(self) -> None:
        self.checked = 0
        self._comparison: Comparison | None = None

    def inspector(self, run: Run) -> Comparison:
        self._comparison = Comparison(run.bound)
        return self._comparison

    def abandoned(self) -> None:
        self._comparison = None

    def finished(self, run: Run | None) -> None:
        # Only now, since a plan that has begun to overwrite its inputs must be allowed to end.
        comparison, self._comparison = self._comparison, None
        if comparison is None or run is None:
            return
        self.checked += comparison.compared
        if (found := comparison.difference) is None:
            return
        kernel, compilation = PlanTimings(run).kernels[found.position], run.bound.compilation
        raise KernelMismatch(
            f"kernel {found.position} ({kernel.name}, from {', '.join(kernel.lines) or 'an unknown line'}) "
            f"differs from the reference in {found.count} elements. The first, at {list(found.index)}, "
            f"is {found.actual} and should be {found.expected}. The kernel:\n"
            + compilation.listing(compilation.stages[-1])[found.position]
        )
