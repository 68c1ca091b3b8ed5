"""Format summaries as the lines of a text table."""

from collections.abc import Sequence

from benchmarks.ceilings import Ceilings
from benchmarks.summary import Summary

LEGEND = """\
Times are medians over the rounds. "vs torch" is braze's speed-up over the faster of eager and compile,
"vs all" over the fastest peer. "ceiling" is braze's share of the limit that binds; data that fits in
cache can pass 100%. First calls are in column order, and depend on what the disk caches hold."""


def ceilings_line(ceilings: Ceilings) -> str:
    limits = [f"{flops / 1e9:.0f} GFLOP/s in {dtype}" for dtype, flops in ceilings.flops_per_second.items()]
    if ceilings.bytes_per_second:
        limits.append(f"{ceilings.bytes_per_second / 1e9:.1f} GB/s")
    return f"Ceilings: {', '.join(limits) or 'not measured'}"


def heading_line(group: str, libraries: Sequence[str]) -> str:
    return _line(group, [*libraries, "vs torch", "vs all"], "ceiling", "first call")


def workload_line(workload: Summary, libraries: Sequence[str]) -> str:
    times = [
        "FAILED" if library in workload["errors"] else _duration(workload["seconds"].get(library))
        for library in libraries
    ]
    share = f"{workload['ceiling_share']:.0%} {workload['ceiling']}" if workload["ceiling"] else "-"
    first_calls = " / ".join(_duration(workload["first_call_seconds"].get(library)) for library in libraries)
    return _line(f"  {workload['name']}", [*times, *_speedups(workload)], share, first_calls)


def group_line(group: Summary, libraries: Sequence[str]) -> str:
    blanks = [""] * len(libraries)
    return _line("  geometric mean", [*blanks, *_speedups(group)], f"target {group['target']}x", "")


def _line(name: str, figures: Sequence[str], ceiling: str, first_calls: str) -> str:
    columns = "".join(f"{figure:>10}" for figure in figures)
    return f"{name:<58}{columns}{ceiling:>16}  {first_calls}".rstrip()


def _speedups(summary: Summary) -> list[str]:
    speedups = summary["speedup_over_pytorch"], summary["speedup_over_fastest"]
    return ["-" if speedup is None else f"{speedup:.2f}x" for speedup in speedups]


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
