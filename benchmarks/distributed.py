"""The GPT training step on one single-threaded rank and on several: braze on MPI, and PyTorch's DDP on gloo.

Every rank takes a whole batch, so perfect scaling multiplies the throughput by the number of ranks.
Exits with 1 if a job fails or the libraries' losses differ.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.check import WrongResult, check
from benchmarks.console import progress
from benchmarks.workloads.training import ADAM_TOLERANCE, BATCHES, GPT_STEP

LIBRARIES = {"braze": "braze on MPI", "torch": "PyTorch on gloo"}
# The first steps build the plans, and give the losses that are compared.
UNTIMED_STEPS = 4
# For two ranks.
SCALING_GOAL = 1.7


def run_rank(library: str, steps: int, folder: Path) -> None:
    """Train as one rank. Rank 0 leaves its losses and its timing in the folder."""
    from mpi4py import MPI

    rank, size = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()
    # The network imports braze. In this process it gets the library being measured.
    torch = sys.modules["braze"] = import_module(library)
    wrap = None
    if size > 1:
        torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=size, rank=rank)
        wrap = torch.nn.parallel.DistributedDataParallel
    step = GPT_STEP.build(torch, "cpu", wrap)
    random = np.random.default_rng(rank)
    batches = [[torch.tensor(array) for array in GPT_STEP.draw_inputs(random)] for _ in range(BATCHES)]
    losses, seconds = [], []
    for number in range(UNTIMED_STEPS + steps):
        began = time.perf_counter()
        losses.append(step(*batches[number % BATCHES])[0].item())
        seconds.append(time.perf_counter() - began)
    if size > 1:
        torch.distributed.destroy_process_group()
    if rank == 0:
        rate = size * batches[0][0].numel() / median(seconds[UNTIMED_STEPS:])
        (folder / "result").write_text(json.dumps({"losses": losses[:UNTIMED_STEPS], "rate": rate}))


def run_job(library: str, ranks: int, steps: int) -> Any:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit("there is no mpiexec: run `pip install '.[bench]'` in your clone of braze")
    # gloo would otherwise listen on the address of the host's name.
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    with tempfile.TemporaryDirectory() as folder:
        command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed"]
        command += ["--steps", str(steps), "--as-rank", library, folder]
        environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
        if subprocess.run(command, env=environment, cwd=Path(__file__).parents[1]).returncode:
            sys.exit(f"{LIBRARIES[library]} failed on {ranks} ranks")
        return json.loads(Path(folder, "result").read_text())


def measure(ranks: int, steps: int, rounds: int) -> dict[tuple[str, int], float]:
    """Tokens per second, by library and ranks. The jobs take turns, so that drift affects them alike."""
    rates: dict[tuple[str, int], list[float]] = {}
    for number in range(1, rounds + 1):
        for count in (1, ranks):
            with progress(f"round {number} of {rounds}, {count} ranks"):
                results = {library: run_job(library, count, steps) for library in LIBRARIES}
            try:
                check(*([np.array(results[library]["losses"])] for library in LIBRARIES), ADAM_TOLERANCE)
            except WrongResult as error:
                sys.exit(f"braze's losses on {count} ranks are not PyTorch's: {error}")
            for library, result in results.items():
                rates.setdefault((library, count), []).append(result["rate"])
    return {job: median(own) for job, own in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="to compare with one (%(default)s)")
    parser.add_argument("--steps", type=int, default=20, help="timed in each job (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="jobs of each kind (%(default)s)")
    parser.add_argument("--as-rank", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    ranks = arguments.ranks
    if ranks < 2 or min(arguments.steps, arguments.rounds) < 1:
        parser.error("--ranks must be at least 2, and --steps and --rounds at least 1")
    if arguments.as_rank:
        return run_rank(arguments.as_rank[0], arguments.steps, Path(arguments.as_rank[1]))

    rates = measure(ranks, arguments.steps, arguments.rounds)
    scaling = {library: rates[library, ranks] / rates[library, 1] for library in LIBRARIES}
    print(f"{GPT_STEP.name} on each rank, in tokens per second\n")
    print(f"{'':16}{'1 rank':>10}{f'{ranks} ranks':>10}{'scaling':>10}")
    for library, title in LIBRARIES.items():
        print(f"{title:16}{rates[library, 1]:10,.0f}{rates[library, ranks]:10,.0f}{scaling[library]:9.2f}x")
    lead = rates["braze", ranks] / rates["torch", ranks]
    print(f"\nbraze has {lead:.2f}x the throughput of PyTorch on {ranks} ranks")
    if ranks == 2:
        met = scaling["braze"] >= SCALING_GOAL and lead > 1
        print(f"goal of {SCALING_GOAL}x scaling, ahead of PyTorch: {'met' if met else 'missed'}")


if __name__ == "__main__":
    main()
