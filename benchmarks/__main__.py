"""Time braze against eager PyTorch, torch.compile and other peers. Exits with 1 if anything fails."""

import argparse
import json
import math
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from benchmarks import table
from benchmarks.ceilings import Ceilings, measure_ceilings
from benchmarks.console import note, progress
from benchmarks.costs import Cost, costs
from benchmarks.goals import goals
from benchmarks.measure import measure
from benchmarks.summary import (
    PEERS,
    PYTORCH_PEERS,
    Summary,
    summarize_cost,
    summarize_group,
    summarize_workload,
)
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Group, Workload
from benchmarks.workloads import GROUPS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help='a regular expression, sought in "group/name"')
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the speed-ups here, as SVG")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--peers",
        default=",".join(PEERS),
        help="any of %(default)s, or none; eager runs with any of them, since results are checked against it",
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="timing per workload (%(default)s)")
    arguments = parser.parse_args()

    arguments.peers = set() if arguments.peers == "none" else {"eager", *arguments.peers.split(",")}
    if unknown := arguments.peers - set(PEERS):
        parser.error(f"unknown peer {min(unknown)!r}; choose from {', '.join(PEERS)}, or none")
    if not 0 < arguments.seconds < math.inf:
        parser.error(f"--seconds must be a positive number, not {arguments.seconds}")
    for option, path in (("--json", arguments.json), ("--chart", arguments.chart)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"{option} needs a file in an existing folder, not {path}")
    if arguments.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install '.[bench]'")
    try:
        pattern = re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"{arguments.filter!r} is not a regular expression: {error}")
    arguments.selection = select(pattern, arguments.device)
    every_cost = costs(arguments.device)
    arguments.costs = [cost for cost in every_cost if pattern.search(f"{cost.group}/{cost.name}")]
    if not arguments.selection and not arguments.costs:
        groups = ", ".join(
            [*(group.name for group in GROUPS), *dict.fromkeys(cost.group for cost in every_cost)]
        )
        parser.error(f"no workload matches {arguments.filter!r}; the groups are {groups}")
    return arguments


def select(pattern: re.Pattern[str], device: str) -> dict[Group, list[Workload]]:
    selection: dict[Group, list[Workload]] = {}
    for group in GROUPS:
        for workload in group.workloads(device):
            if pattern.search(f"{group.name}/{workload.name}"):
                selection.setdefault(group, []).append(workload)
    return selection


def takes_part(peer: str, group: Group, workloads: Sequence[Workload]) -> bool:
    return not group.against_eager and any(workload.is_timed_on(peer) for workload in workloads)


def start_workers(libraries: Sequence[str], device: str, stack: ExitStack) -> list[Worker]:
    workers = []
    for library in libraries:
        try:
            with progress(f"starting {library}"):
                workers.append(Worker(library, device))
            stack.callback(workers[-1].close)
        except WorkerError as error:
            note(f"skipping {library}: {str(error).splitlines()[-1]}")
    if not any(worker.library == "eager" for worker in workers):
        note("without eager, results are not checked")
    return workers


def run_group(
    group: Group, workloads: Sequence[Workload], workers: Sequence[Worker], ceilings: Ceilings, seconds: float
) -> Summary:
    workers = [
        worker
        for worker in workers
        if worker.library in ("braze", "eager") or takes_part(worker.library, group, workloads)
    ]
    libraries = [worker.library for worker in workers]
    print(f"\n{table.heading_line(group.name, libraries)}", flush=True)
    summaries = []
    for number, workload in enumerate(workloads, start=1):
        with progress(f"[{group.name} {number}/{len(workloads)}] {workload.name}"):
            measurement = measure(workload, workers, seconds)
        summaries.append(summarize_workload(measurement, ceilings))
        print(*table.workload_lines(summaries[-1], libraries), sep="\n", flush=True)
        for library, error in measurement.errors.items():
            note(f"{library} failed on {workload.name}: {error}")
    summary = summarize_group(group, summaries, workers[0].device)
    print(table.group_line(summary, libraries), flush=True)
    return summary


def run_groups(
    selection: dict[Group, list[Workload]], workers: Sequence[Worker], seconds: float
) -> tuple[Ceilings, list[Summary]]:
    if not selection:
        return Ceilings(None, {}), []
    with progress("measuring the ceilings"):
        ceilings = measure_ceilings(workers, workers[0].device)
    print(table.ceilings_line(ceilings))
    return ceilings, [run_group(*chosen, workers, ceilings, seconds) for chosen in selection.items()]


def run_cost(cost: Cost, libraries: Sequence[str], device: str) -> Summary:
    values, errors = {}, {}
    for library in libraries:
        if library in ("braze", cost.peer):
            try:
                with progress(f"[{cost.group}] {cost.name} on {library}"):
                    values[library] = cost.measure(library, device)
            except WorkerError as error:
                errors[library] = str(error)
                note(f"{library} failed on {cost.name}: {error}")
    summary = summarize_cost(cost, values, errors)
    print(*table.cost_lines(summary), sep="\n", flush=True)
    return summary


def draw_chart(run: Summary, path: Path) -> None:
    from benchmarks import chart

    try:
        chart.draw(run, path)
    except ValueError as error:
        sys.exit(f"no chart: {error}")


def main() -> int:
    arguments = parse_arguments()
    needed = [
        peer
        for peer in PEERS
        if peer in PYTORCH_PEERS or any(takes_part(peer, *chosen) for chosen in arguments.selection.items())
    ]
    wanted = ["braze", *(peer for peer in needed if peer in arguments.peers)]
    with ExitStack() as stack:
        workers = start_workers(wanted, arguments.device, stack)
        if not workers:
            return 1
        ceilings, groups = run_groups(arguments.selection, workers, arguments.seconds)
    versions = {worker.library: worker.version for worker in workers}

    measured_costs = []
    for name, members in groupby(arguments.costs, lambda cost: cost.group):
        print(f"\n{table.cost_heading_line(name)}", flush=True)
        measured_costs += [run_cost(cost, list(versions), arguments.device) for cost in members]
    verdicts = goals(groups, measured_costs, arguments.device)
    print("", *table.goal_lines(verdicts, list(versions)), "", table.LEGEND, sep="\n")

    run = {"device": arguments.device, "versions": versions, "ceilings": asdict(ceilings)}
    run |= {"groups": groups, "costs": measured_costs, "goals": verdicts}
    if arguments.json:
        arguments.json.write_text(json.dumps(run, indent=2) + "\n")
    if arguments.chart:
        draw_chart(run, arguments.chart)
    results = [*(workload for group in groups for workload in group["workloads"]), *measured_costs]
    return int(any(result["errors"] for result in results) or "braze" not in versions)


if __name__ == "__main__":
    sys.exit(main())
