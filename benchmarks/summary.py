"""Turn measurements into the figures that are printed and saved."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.ceilings import Ceilings
from benchmarks.costs import Cost
from benchmarks.measure import Measurement
from benchmarks.workload import Group

Summary = dict[str, Any]

PYTORCH_PEERS = ("eager", "compile")
PEERS = (*PYTORCH_PEERS, "jax", "openblas", "onnx", "llama.cpp")


def summarize_workload(measurement: Measurement, ceilings: Ceilings) -> Summary:
    workload, seconds = measurement.workload, measurement.seconds
    share = ceilings.share(workload, seconds["braze"]) if "braze" in seconds else None
    return {
        "name": workload.name,
        "flops": workload.flops,
        "minimum_bytes": workload.minimum_bytes,
        "seconds": seconds,
        "unit": workload.unit,
        "target": workload.target,
        "rival": workload.rival,
        "in_pytorch": workload.in_pytorch,
        "round_seconds": measurement.rounds,
        "first_call_seconds": measurement.first_call,
        "speedup_over_pytorch": measurement.speedup(PYTORCH_PEERS),
        "speedup_over_fastest": measurement.speedup(PEERS),
        "speedup_over_rival": measurement.speedup([workload.rival] if workload.rival else PYTORCH_PEERS),
        "ceiling_share": share[0] if share else None,
        "ceiling": share[1] if share else None,
        "errors": measurement.errors,
    }


def summarize_group(group: Group, workloads: Sequence[Summary], device: str) -> Summary:
    def mean(key: str) -> float | None:
        # A mean that left out the failed workloads would flatter braze.
        speedups = [workload[key] for workload in workloads if workload["in_pytorch"]]
        return None if not speedups or None in speedups else geometric_mean(speedups)

    return {
        "name": group.name,
        "target": group.target,
        "floor": group.floor,
        "size": sum(workload.in_pytorch for workload in group.workloads(device)),
        "speedup_over_pytorch": mean("speedup_over_pytorch"),
        "speedup_over_fastest": mean("speedup_over_fastest"),
        "workloads": workloads,
    }


def summarize_cost(cost: Cost, values: Mapping[str, Sequence[float]], errors: Mapping[str, str]) -> Summary:
    """Both mappings are keyed by library."""

    def summarize_case(index: int, case: str) -> Summary:
        found = {library: measured[index] for library, measured in values.items()}
        both = found.get("braze") and cost.peer in found
        return {
            "name": f"{cost.name}, {case}" if case else cost.name,
            "values": found,
            "advantage": found[cost.peer] / found["braze"] if both else None,
        }

    return {
        "group": cost.group,
        "name": cost.name,
        "peer": cost.peer,
        "unit": cost.unit,
        "target": cost.target,
        "growth_limit": cost.growth_limit,
        "cases": [summarize_case(index, case) for index, case in enumerate(cost.cases)],
        "errors": errors,
    }
