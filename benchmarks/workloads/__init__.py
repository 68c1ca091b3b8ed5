"""Every workload, by group. To add one, add an entry to its group's list."""

from benchmarks.workload import Group, Workload
from benchmarks.workloads import (
    attention,
    convolution,
    fourier,
    fused,
    inference,
    libraries,
    matmul,
    probes,
    recurrent,
    selection,
    small_steps,
    training,
    transforms,
)

GROUPS = (
    Group("fused", 2.0, fused.workloads),
    Group("matmul", 1.3, matmul.workloads),
    Group("small steps", 2.0, small_steps.workloads),
    Group("convolution", 1.3, convolution.workloads),
    Group("attention", 1.3, attention.workloads),
    Group("training", 1.6, training.workloads),
    Group("inference", 1.8, inference.workloads),
    Group("selection", 1.5, selection.workloads, floor=0.9, against_eager=True),
    Group("recurrent", 1.5, recurrent.workloads, floor=1.2, against_eager=True),
    Group("transforms", 1.5, transforms.workloads, against_eager=True),
    Group("fourier, powers of two", 0.8, fourier.powers_of_two, against_eager=True),
    Group("fourier, other lengths", 0.5, fourier.other_lengths, against_eager=True),
    Group("fourier, layers", 1.2, fourier.layers, against_eager=True),
    Group("libraries", 1.3, libraries.workloads, against_eager=True),
)


def find(name: str, device: str) -> Workload:
    """Workloads hold closures, which do not pickle, so processes refer to them by name."""
    sources = [probes.workloads, *(group.workloads for group in GROUPS)]
    (found,) = (workload for source in sources for workload in source(device) if workload.name == name)
    return found
