"""Hold the figures of a run against what braze aims for."""

import math
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from benchmarks.costs import CACHE_STATES
from benchmarks.summary import Summary

# Over the fastest of all the peers, on the workloads that take braze longer than this.
SLOWEST_WORKLOAD, SHORTEST_SECONDS = 0.95, 100e-6
LARGE_MATMUL_FLOPS = 2 * 1024**3
LARGE_MATMUL_SHARE = 0.85
# Whole programs over eager: the geometric mean and the slowest, for each state of the disk cache.
PROGRAMS = dict(zip(CACHE_STATES, ((0.7, 0.3), (1.0, 0.6))))
# On a GPU.
STREAMED_BYTES = 256 << 20
BANDWIDTH_SHARE = 0.85
TRAINING_OVER_EAGER = 1.5


def goals(groups: Sequence[Summary], costs: Sequence[Summary], device: str) -> list[Summary]:
    """A goal whose figure is missing, after a failure or for want of a peer, is neither met nor missed."""
    speed = _gpu_goals(groups) if device == "cuda" else _speed_goals(groups)
    return [*speed, *(goal for cost in costs for goal in _cost_goals(cost)), *_program_goals(costs)]


def _goal(
    name: str, figure: float | None, target: float, *, unit: str = "x", at_most: bool = False
) -> Summary:
    met = None if figure is None else figure <= target if at_most else figure >= target
    return {"name": name, "figure": figure, "target": target, "unit": unit, "at_most": at_most, "met": met}


def _lowest(name: str, workloads: Sequence[Summary], key: str, target: float, unit: str) -> Iterator[Summary]:
    if workloads:
        lowest = min(workloads, key=lambda workload: workload[key] or 0)
        yield _goal(f"{name}: {lowest['name']}", lowest[key], target, unit=unit)


def _speed_goals(groups: Sequence[Summary]) -> Iterator[Summary]:
    for group in groups:
        ran = sum(workload["in_pytorch"] for workload in group["workloads"])
        part = f" of {ran} out of {group['size']}" if ran < group["size"] else ""
        yield _goal(f"{group['name']}, geometric mean{part}", group["speedup_over_pytorch"], group["target"])
        for workload in group["workloads"]:
            if workload["target"] is not None:
                over = f", over {workload['rival']}" if workload["rival"] else ""
                yield _goal(workload["name"] + over, workload["speedup_over_rival"], workload["target"])
        if group["floor"] is not None:
            name = f"{group['name']}, slowest"
            yield from _lowest(name, group["workloads"], "speedup_over_pytorch", group["floor"], "x")
        if group["name"] == "matmul":
            # The peak is measured for float32 alone.
            large = [
                workload
                for workload in group["workloads"]
                if workload["flops"] >= LARGE_MATMUL_FLOPS and not workload["name"].startswith("bfloat16")
            ]
            yield from _lowest("lowest share of peak", large, "ceiling_share", LARGE_MATMUL_SHARE, "%")
    held = [group for group in groups if group["floor"] is None and group["target"] >= SLOWEST_WORKLOAD]
    workloads = [workload for group in held for workload in group["workloads"]]
    # A workload that failed counts. One whose own target is lower is held to that instead.
    counted = [
        workload
        for workload in workloads
        if workload["seconds"].get("braze", math.inf) > SHORTEST_SECONDS
        and (workload["target"] or math.inf) >= SLOWEST_WORKLOAD
    ]
    yield from _lowest("slowest", counted, "speedup_over_fastest", SLOWEST_WORKLOAD, "x")


def _gpu_goals(groups: Sequence[Summary]) -> Iterator[Summary]:
    def over_eager(workload: Summary) -> float:
        seconds = workload["seconds"]
        return seconds["eager"] / seconds["braze"] if {"eager", "braze"} <= seconds.keys() else 0.0

    ran = {group["name"]: group["workloads"] for group in groups}
    streamed = [workload for workload in ran.get("fused", []) if workload["minimum_bytes"] >= STREAMED_BYTES]
    yield from _lowest("lowest share of bandwidth", streamed, "ceiling_share", BANDWIDTH_SHARE, "%")
    for workload in ran.get("matmul", []):
        if workload["name"].startswith("bfloat16"):
            name = f"share of eager's speed: {workload['name']}"
            yield _goal(name, over_eager(workload) or None, LARGE_MATMUL_SHARE, unit="%")
    if steps := [over_eager(workload) for workload in ran.get("training", [])]:
        mean = geometric_mean(steps) if all(steps) else None
        yield _goal(f"training over eager, geometric mean of {len(steps)}", mean, TRAINING_OVER_EAGER)


def _cost_goals(cost: Summary) -> Iterator[Summary]:
    if cost["target"] is not None:
        for case in cost["cases"]:
            yield _goal(f"{cost['group']}: {case['name']}", case["advantage"], cost["target"])
    if cost["growth_limit"] is not None:
        first, *_, last = (case["values"].get("braze") for case in cost["cases"])
        growth = last / first if first else None
        yield _goal(f"{cost['group']} growth: {cost['name']}", growth, cost["growth_limit"], at_most=True)


def _program_goals(costs: Sequence[Summary]) -> Iterator[Summary]:
    programs = [cost for cost in costs if cost["group"] == "irregular"]
    for position, (state, (mean, floor)) in enumerate(PROGRAMS.items()) if programs else ():
        cases = [program["cases"][position] for program in programs]
        speeds = [case["advantage"] for case in cases]
        name = f"irregular, {state}, geometric mean of {len(cases)}"
        yield _goal(name, geometric_mean(speeds) if all(speeds) else None, mean)
        yield from _lowest("irregular, slowest", cases, "advantage", floor, "x")
