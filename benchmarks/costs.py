"""Whole programs, start-up time and peak memory. Every figure comes from a fresh process."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import whole_programs
from benchmarks.runner import Runner
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Workload
from benchmarks.workloads import inference, libraries, probes, training

CACHE_STATES = ("empty cache", "warm cache")
IMPORT_ROUNDS = 3
# The most that inference should take, over eager's peak.
INFERENCE_MEMORY = 1.1
TIMED_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
# Inductor keeps its precompiled headers under TMPDIR, whatever its own variable says.
CACHE_VARIABLES = (
    "BRAZE_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TMPDIR",
)


@dataclass(frozen=True)
class Cost:
    """Something measured once on braze and once on a peer. Less is better."""

    group: str
    name: str
    peer: str
    unit: str
    # The states that it is measured in, in order.
    cases: tuple[str, ...]
    # Takes a library and a device. Returns a value for each case.
    measure: Callable[[str, str], list[float]]
    # The peer's value over braze's should be at least this.
    target: float | None = None
    # braze's value in the last case over that in the first should be at most this.
    growth_limit: float | None = None


def import_seconds(library: str, device: str) -> list[float]:
    command = [sys.executable, "-c", TIMED_IMPORT.format("braze" if library == "braze" else "torch")]
    try:
        runs = [
            subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(IMPORT_ROUNDS)
        ]
    except subprocess.CalledProcessError as error:
        raise WorkerError(error.stderr.rstrip() or str(error)) from None
    return [median(float(run.stdout) for run in runs)]


def first_step_seconds(workload: Workload, library: str, device: str) -> list[float]:
    """With empty disk caches, then in a second process that finds what the first one left there."""

    def first_step(environment: Mapping[str, str]) -> float:
        with closing(Worker(library, device, environment)) as worker:
            return worker.call(Runner.load, workload.name)

    with TemporaryDirectory() as folder:
        return [first_step(dict.fromkeys(CACHE_VARIABLES, folder)) for _ in range(2)]


def peak_bytes(workloads: Sequence[Workload], library: str, device: str) -> list[float]:
    def peak(workload: Workload) -> float:
        with closing(Worker(library, device)) as worker:
            return worker.call(Runner.peak_bytes, workload.name)

    return [peak(workload) for workload in workloads]


def costs(device: str) -> list[Cost]:
    lengths = probes.ATTENTION_LENGTHS
    return [
        *(
            Cost(
                "irregular",
                path.stem,
                "eager",
                "seconds",
                CACHE_STATES,
                partial(whole_programs.seconds, path),
            )
            for path in (whole_programs.PROGRAMS if device == "cpu" else ())
        ),
        Cost("start-up", "import", "eager", "seconds", ("",), import_seconds, target=3),
        Cost(
            "start-up",
            f"first step of {training.GPT_STEP.name}",
            "compile",
            "seconds",
            CACHE_STATES,
            partial(first_step_seconds, training.GPT_STEP),
            target=10,
        ),
        Cost(
            "libraries",
            f"first {libraries.GENERATE.name}",
            "eager",
            "seconds",
            CACHE_STATES[1:],
            lambda *given: first_step_seconds(libraries.GENERATE, *given)[1:],
            target=1,
        ),
        *(
            Cost("memory", step.name, "eager", "bytes", ("",), partial(peak_bytes, [step]), target=1)
            for step in training.workloads(device)
        ),
        *(
            Cost(
                "memory",
                step.name,
                "eager",
                "bytes",
                ("",),
                partial(peak_bytes, [step]),
                1 / INFERENCE_MEMORY,
            )
            for step in inference.workloads(device)
            if step.in_pytorch
        ),
        *(
            Cost(
                "memory",
                f"{name} attention and backward",
                "eager",
                "bytes",
                tuple(f"length {length}" for length in lengths),
                partial(peak_bytes, workloads),
                growth_limit=lengths[-1] / lengths[0],
            )
            for name, workloads in probes.LONG_ATTENTION.items()
        ),
    ]
