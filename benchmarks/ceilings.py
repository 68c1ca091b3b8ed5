"""The machine's measured limits, and how near a workload comes to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.console import note
from benchmarks.measure import measure
from benchmarks.runner import Runner
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Workload
from benchmarks.workloads.probes import COPY, LARGE_MATMULS

PROBE_SECONDS = 0.2


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float | None
    # By dtype.
    flops_per_second: dict[str, float]

    def share(self, workload: Workload, seconds: float) -> tuple[float, str] | None:
        """The share reached of the ceiling that binds, and its name. Data in cache can pass 100%."""
        if self.bytes_per_second is None or workload.dtype not in self.flops_per_second:
            return None
        return max(
            (workload.flops / self.flops_per_second[workload.dtype] / seconds, "flops"),
            (workload.minimum_bytes / self.bytes_per_second / seconds, "bandwidth"),
        )


def measure_ceilings(workers: Sequence[Worker], device: str) -> Ceilings:
    copy_seconds = _best_seconds(COPY, workers)
    bandwidth = COPY.minimum_bytes / copy_seconds if copy_seconds else None
    return Ceilings(bandwidth, _matmul_flops(workers) if device == "cuda" else _multiply_add_flops(workers))


def _best_seconds(probe: Workload, workers: Sequence[Worker]) -> float | None:
    measurement = measure(probe, workers, PROBE_SECONDS, checked=False)
    for library, error in measurement.errors.items():
        note(f"{library} failed on {probe.name}: {error}")
    return min((min(times) for times in measurement.rounds.values()), default=None)


def _matmul_flops(workers: Sequence[Worker]) -> dict[str, float]:
    return {
        probe.dtype: probe.flops / seconds
        for probe in LARGE_MATMULS
        if (seconds := _best_seconds(probe, workers))
    }


def _multiply_add_flops(workers: Sequence[Worker]) -> dict[str, float]:
    braze = next((worker for worker in workers if worker.library == "braze"), None)
    try:
        return {"float32": braze.call(Runner.peak_flops)} if braze else {}
    except WorkerError as error:
        note(f"no FLOP ceiling: {error}")
        return {}
