"""Time braze against eager PyTorch, torch.compile and jax.jit. Exits with 1 if anything fails."""

import argparse
import json
import math
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from benchmarks import table
from benchmarks.ceilings import Ceilings, measure_ceilings
from benchmarks.console import note, progress
from benchmarks.measure import measure
from benchmarks.summary import PEERS, Summary, summarize_group, summarize_workload
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Group, Workload
from benchmarks.workloads import GROUPS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help='a regular expression, sought in "group/name"')
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures here")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--peers",
        default=",".join(PEERS),
        help="any of %(default)s; eager always runs, since results are checked against it",
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="timing per workload (%(default)s)")
    arguments = parser.parse_args()

    arguments.peers = {"eager", *arguments.peers.split(",")}
    if unknown := arguments.peers - {"braze", *PEERS}:
        parser.error(f"unknown peer {min(unknown)!r}; choose from {', '.join(PEERS)}")
    if not 0 < arguments.seconds < math.inf:
        parser.error(f"--seconds must be a positive number, not {arguments.seconds}")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"--json needs a file in an existing folder, not {arguments.json}")
    try:
        arguments.selection = select(re.compile(arguments.filter), arguments.device)
    except re.error as error:
        parser.error(f"{arguments.filter!r} is not a regular expression: {error}")
    if not arguments.selection:
        groups = ", ".join(group.name for group in GROUPS)
        parser.error(f"no workload matches {arguments.filter!r}; the groups are {groups}")
    return arguments


def select(pattern: re.Pattern[str], device: str) -> dict[Group, list[Workload]]:
    selection: dict[Group, list[Workload]] = {}
    for group in GROUPS:
        for workload in group.workloads(device):
            if pattern.search(f"{group.name}/{workload.name}"):
                selection.setdefault(group, []).append(workload)
    return selection


def start_workers(libraries: Sequence[str], device: str, stack: ExitStack) -> list[Worker]:
    workers = []
    for library in libraries:
        try:
            with progress(f"starting {library}"):
                workers.append(Worker(library, device))
            stack.callback(workers[-1].close)
        except WorkerError as error:
            note(f"skipping {library}: {str(error).splitlines()[-1]}")
            if library == "eager":
                note("without eager, results are not checked")
    return workers


def run_group(
    group: Group, workloads: Sequence[Workload], workers: Sequence[Worker], ceilings: Ceilings, seconds: float
) -> Summary:
    libraries = [worker.library for worker in workers]
    print(f"\n{table.heading_line(group.name, libraries)}", flush=True)
    summaries = []
    for number, workload in enumerate(workloads, start=1):
        with progress(f"[{group.name} {number}/{len(workloads)}] {workload.name}"):
            measurement = measure(workload, workers, seconds)
        summaries.append(summarize_workload(measurement, ceilings))
        print(table.workload_line(summaries[-1], libraries), flush=True)
        for library, error in measurement.errors.items():
            note(f"{library} failed on {workload.name}: {error}")
    summary = summarize_group(group, summaries)
    print(table.group_line(summary, libraries), flush=True)
    return summary


def main() -> int:
    arguments = parse_arguments()
    libraries = ["braze", *(peer for peer in PEERS if peer in arguments.peers)]
    with ExitStack() as stack:
        workers = start_workers(libraries, arguments.device, stack)
        if not workers:
            return 1
        with progress("measuring the ceilings"):
            ceilings = measure_ceilings(workers, arguments.device)
        print(table.ceilings_line(ceilings))
        groups = [
            run_group(group, workloads, workers, ceilings, arguments.seconds)
            for group, workloads in arguments.selection.items()
        ]
    print(f"\n{table.LEGEND}")

    versions = {worker.library: worker.version for worker in workers}
    if arguments.json:
        run = {"device": arguments.device, "versions": versions, "ceilings": asdict(ceilings)}
        arguments.json.write_text(json.dumps({**run, "groups": groups}, indent=2) + "\n")
    failed = any(workload["errors"] for group in groups for workload in group["workloads"])
    return int(failed or "braze" not in versions)


if __name__ == "__main__":
    sys.exit(main())
