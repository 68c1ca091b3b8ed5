"""Draw the speed-ups of a run that `python -m benchmarks --json` saved, as SVG."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.summary import PYTORCH_PEERS, Summary

PEER_NAMES = {"eager": "eager PyTorch", "compile": "torch.compile"}
# Text stays text, and the same figures give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "braze"}


def draw(run: Summary, path: Path) -> None:
    """A row for each group: a dot for each workload, a bar for their geometric mean, and the target."""
    groups = [group for group in run["groups"] if group["speedup_over_pytorch"]]
    if not groups:
        raise ValueError("no group has a speed-up over PyTorch to draw")
    rows = range(len(groups))
    means = [group["speedup_over_pytorch"] for group in groups]
    dots = [
        (workload["speedup_over_pytorch"], row)
        for row, group in enumerate(groups)
        for workload in group["workloads"]
        if workload["speedup_over_pytorch"]
    ]

    figure = Figure(figsize=(8, 1.4 + 0.45 * len(groups)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    axes.barh(rows, [mean - 1 for mean in means], 0.6, left=1, color="#a9c8e8", label="geometric mean")
    axes.scatter(*zip(*dots), s=16, color="#17497a", alpha=0.7, linewidths=0, label="one workload", zorder=3)
    targets = [group["target"] for group in groups]
    axes.scatter(targets, rows, s=380, marker="|", color="#c4501b", label="target", zorder=2)
    axes.axvline(1, color="black", linewidth=0.8)

    extent = [1, *targets, *(speedup for speedup, _ in dots)]
    axes.set_xlim(min(extent) / 1.15, max(extent) * 1.15)
    axes.xaxis.set_major_locator(LogLocator(base=2, subs=(1, 1.5)))
    axes.xaxis.set_major_formatter("{x:.3g}x")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(rows, [f"{group['name']}  {mean:.2f}x" for group, mean in zip(groups, means)])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    peers = [PEER_NAMES[peer] for peer in PYTORCH_PEERS if peer in run["versions"]]
    against = f"the faster of {' and '.join(peers)}" if len(peers) > 1 else peers[0]
    axes.set_xlabel(f"braze's speed-up over {against} ({run['device']})")
    figure.legend(loc="outside upper right", ncols=3, frameon=False, markerscale=0.8)
    with matplotlib.rc_context(STYLE):
        figure.savefig(path, format="svg", metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("figures", type=Path, help="a file that --json saved")
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    try:
        draw(json.loads(arguments.figures.read_bytes()), arguments.chart)
    except (OSError, ValueError) as error:
        parser.error(str(error))
