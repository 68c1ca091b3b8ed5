"""Turn measurements into the figures that are printed and saved."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.ceilings import Ceilings
from benchmarks.measure import Measurement
from benchmarks.workload import Group

Summary = dict[str, Any]

PYTORCH_PEERS = ("eager", "compile")
PEERS = (*PYTORCH_PEERS, "jax")


def summarize_workload(measurement: Measurement, ceilings: Ceilings) -> Summary:
    workload, seconds = measurement.workload, measurement.seconds
    share = ceilings.share(workload, seconds["braze"]) if "braze" in seconds else None
    return {
        "name": workload.name,
        "flops": workload.flops,
        "minimum_bytes": workload.minimum_bytes,
        "seconds": seconds,
        "round_seconds": measurement.rounds,
        "first_call_seconds": measurement.first_call,
        "speedup_over_pytorch": measurement.speedup(PYTORCH_PEERS),
        "speedup_over_fastest": measurement.speedup(PEERS),
        "ceiling_share": share[0] if share else None,
        "ceiling": share[1] if share else None,
        "errors": measurement.errors,
    }


def summarize_group(group: Group, workloads: Sequence[Summary]) -> Summary:
    def mean(key: str) -> float | None:
        # A mean that left out the failed workloads would flatter braze.
        speedups = [workload[key] for workload in workloads]
        return None if None in speedups else geometric_mean(speedups)

    return {
        "name": group.name,
        "target": group.target,
        "speedup_over_pytorch": mean("speedup_over_pytorch"),
        "speedup_over_fastest": mean("speedup_over_fastest"),
        "workloads": workloads,
    }
