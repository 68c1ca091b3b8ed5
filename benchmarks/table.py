"""Format summaries as the lines of a text table."""

from collections.abc import Iterator, Sequence

from benchmarks.ceilings import Ceilings
from benchmarks.summary import PYTORCH_PEERS, Summary

LEGEND = """\
Times are medians over the rounds. "vs torch" is braze's speed-up over the faster of eager and compile,
"vs all" over the fastest peer. "ceiling" is braze's share of the limit that binds; data that fits in
cache can pass 100%. First calls are in column order, and depend on what the disk caches hold.
Memory is the peak beyond the import. "vs peer" is the peer's figure over braze's."""
NAME_WIDTH = 58
GOAL_WIDTH = 70


def ceilings_line(ceilings: Ceilings) -> str:
    limits = [f"{flops / 1e9:.0f} GFLOP/s in {dtype}" for dtype, flops in ceilings.flops_per_second.items()]
    if ceilings.bytes_per_second:
        limits.append(f"{ceilings.bytes_per_second / 1e9:.1f} GB/s")
    return f"Ceilings: {', '.join(limits) or 'not measured'}"


def heading_line(group: str, libraries: Sequence[str]) -> str:
    return _line(group, [*libraries, "vs torch", "vs all"], "ceiling", "first call")


def workload_lines(workload: Summary, libraries: Sequence[str]) -> Iterator[str]:
    times = [
        "FAILED" if library in workload["errors"] else _duration(workload["seconds"].get(library))
        for library in libraries
    ]
    share = f"{workload['ceiling_share']:.0%} {workload['ceiling']}" if workload["ceiling"] else "-"
    first_calls = " / ".join(_duration(workload["first_call_seconds"].get(library)) for library in libraries)
    yield _line(f"  {workload['name']}", [*times, *_speedups(workload)], share, first_calls)
    if workload["unit"]:
        seconds = [workload["seconds"].get(library) for library in libraries]
        yield _line(
            f"    {workload['unit']} per second", [f"{1 / each:.1f}" if each else "-" for each in seconds]
        )


def group_line(group: Summary, libraries: Sequence[str]) -> str:
    blanks = [""] * len(libraries)
    return _line("  geometric mean", [*blanks, *_speedups(group)], f"target {group['target']}x")


def cost_heading_line(group: str) -> str:
    return _line(group, ["braze", *PYTORCH_PEERS, "vs peer"])


def cost_lines(cost: Summary) -> Iterator[str]:
    show = _duration if cost["unit"] == "seconds" else _size
    for case in cost["cases"]:
        values = [
            "FAILED" if library in cost["errors"] else show(case["values"].get(library))
            for library in ("braze", *PYTORCH_PEERS)
        ]
        yield _line(f"  {case['name']}", [*values, _ratio(case["advantage"])])


def goal_lines(goals: Sequence[Summary], libraries: Sequence[str]) -> Iterator[str]:
    heading = (
        f"targets, against {', '.join(library for library in libraries if library != 'braze') or 'no peer'}"
    )
    yield f"{heading:<{GOAL_WIDTH}}{'figure':>10}{'target':>12}"
    for goal in goals:
        target = f"{'<=' if goal['at_most'] else '>='} {_ratio(goal['target'], goal['unit'])}"
        verdict = {True: "met", False: "MISSED", None: "not measured"}[goal["met"]]
        name = f"  {goal['name']}"
        yield f"{name:<{GOAL_WIDTH}}{_ratio(goal['figure'], goal['unit']):>10}{target:>12}  {verdict}"


def _line(name: str, figures: Sequence[str], ceiling: str = "", first_calls: str = "") -> str:
    columns = "".join(f"{figure:>10}" for figure in figures)
    return f"{name:<{NAME_WIDTH}}{columns}{ceiling:>16}  {first_calls}".rstrip()


def _speedups(summary: Summary) -> list[str]:
    return [_ratio(summary["speedup_over_pytorch"]), _ratio(summary["speedup_over_fastest"])]


def _ratio(ratio: float | None, unit: str = "x") -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.0%}" if unit == "%" else f"{ratio:.2f}x"


def _size(size: float | None) -> str:
    return "-" if size is None else f"{size / 2**20:.0f} MiB"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
