"""Check one workload on every library, then time the libraries in turns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from benchmarks.check import WrongResult, check
from benchmarks.runner import Runner
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Workload

ROUNDS = 7
# A step this long hides the cost of waking the threads, so its turns need no call to warm up.
LONG_STEP_SECONDS = 0.1
# Leaving a peer out for its rounding would flatter braze, so peers get this many times braze's tolerance.
PEER_SLACK = 10


@dataclass
class Measurement:
    """Each dictionary is keyed by library. A library that failed has an error and no rounds."""

    workload: Workload
    first_call: dict[str, float] = field(default_factory=dict)
    rounds: dict[str, list[float]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def seconds(self) -> dict[str, float]:
        return {library: median(times) for library, times in self.rounds.items()}

    def speedup(self, peers: Sequence[str]) -> float | None:
        """How many times faster braze is than the fastest of these peers."""
        seconds = self.seconds
        times = [seconds[peer] for peer in peers if peer in seconds]
        return min(times) / seconds["braze"] if times and "braze" in seconds else None

    @contextmanager
    def recording_failure(self, library: str) -> Iterator[None]:
        try:
            yield
        except (WorkerError, WrongResult) as error:
            self.errors[library] = str(error)
            self.rounds.pop(library, None)


def comparable(workload: Workload, worker: Worker) -> bool:
    """Only braze on the CPU draws the same random numbers as eager."""
    return not workload.draws_random_numbers or (worker.library, worker.device) == ("braze", "cpu")


def measure(
    workload: Workload, workers: Sequence[Worker], seconds: float, *, checked: bool = True
) -> Measurement:
    """Spends about `seconds` on timing, shared evenly among the libraries."""
    measurement = Measurement(workload)
    checking = [worker for worker in workers if worker.library == "eager"]
    workers = [worker for worker in workers if workload.is_timed_on(worker.library)]
    estimates = {}
    expected = None
    for worker in dict.fromkeys([*checking, *workers]):
        with measurement.recording_failure(worker.library):
            measurement.first_call[worker.library] = worker.call(Runner.load, workload.name)
            if checked and worker.library == "eager":
                expected = worker.call(Runner.results)
            elif expected is not None and comparable(workload, worker):
                slack = 1 if worker.library == "braze" else PEER_SLACK
                check(worker.call(Runner.results), expected, workload.tolerance * slack)
            if worker in workers:
                estimates[worker.library] = worker.call(Runner.turn, 2)

    for _ in range(ROUNDS):
        for worker in workers:
            if worker.library in measurement.errors:
                continue
            with measurement.recording_failure(worker.library):
                iterations = max(1, round(seconds / ROUNDS / len(workers) / estimates[worker.library]))
                # The same method for every library, so that none starts colder than another.
                method = Runner.time if min(estimates.values()) > LONG_STEP_SECONDS else Runner.turn
                estimates[worker.library] = worker.call(method, iterations)
                measurement.rounds.setdefault(worker.library, []).append(estimates[worker.library])
    return measurement
