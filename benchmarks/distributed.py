"""The GPT training step on one single-threaded rank and on several: braze on MPI, and PyTorch's DDP on gloo.

Every rank takes a whole batch, so perfect scaling multiplies the throughput by the number of ranks. One job
holds both libraries and takes a step of each kind in turn, so that a machine whose speed drifts slows all
alike. Exits with 1 if the job fails or the libraries' losses differ.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.check import WrongResult, check
from benchmarks.console import progress
from benchmarks.workload import Step
from benchmarks.workloads.training import ADAM_TOLERANCE, BATCHES, GPT_STEP

LIBRARIES = {"braze": "braze on MPI", "torch": "PyTorch on gloo"}
# One rank while the others sleep; all ranks with no communication, which is the most that the machine allows;
# and all ranks under DistributedDataParallel.
MODES = ("alone", "apart", "together")
# The first steps build the plans, and give the losses that are compared.
UNTIMED_STEPS = 4
# For two ranks.
SCALING_GOAL = 1.7


def steps_of(library: str, world: Any, folder: Path) -> dict[str, tuple[Step, list[list[Any]]]]:
    """Return a training step and its batches for each mode."""
    braze, torch = import_module("braze"), import_module(library)
    # The network imports braze, and gets the library being measured.
    sys.modules.pop("examples.models.gpt", None)
    sys.modules["braze"] = torch
    import_module("examples.models.gpt")
    sys.modules["braze"] = braze
    torch.distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), world_size=world.size, rank=world.rank
    )
    random = np.random.default_rng(world.rank)
    batches = [[torch.tensor(array) for array in GPT_STEP.draw_inputs(random)] for _ in range(BATCHES)]
    wraps = {"together": torch.nn.parallel.DistributedDataParallel}
    return {mode: (GPT_STEP.build(torch, "cpu", wraps.get(mode)), batches) for mode in MODES}


def meet(world: Any) -> None:
    """Wait for all ranks. Spinning would slow a rank whose core shares its hardware."""
    arrival = world.Ibarrier()
    while not arrival.Test():
        time.sleep(0.005)
    world.Barrier()


def run_rank(steps: int, folder: Path) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    jobs = {(x, mode): job for x in LIBRARIES for mode, job in steps_of(x, world, folder).items()}
    seconds = dict.fromkeys(jobs, 0.0)
    losses: dict[str, list[float]] = {library: [] for library in LIBRARIES}
    for number in range(UNTIMED_STEPS + steps):
        timed = number >= UNTIMED_STEPS
        for (library, mode), (step, batches) in jobs.items():
            meet(world)
            began = time.perf_counter()
            # The ranks take turns at running alone, since their cores may differ in speed.
            if mode != "alone" or not timed or number % world.size == world.rank:
                loss = step(*batches[number % BATCHES])[0].item()
            took = time.perf_counter() - began
            meet(world)
            seconds[library, mode] += max(world.allgather(took)) * timed
            if mode == "together" and not timed:
                losses[library].append(loss)
    for library in LIBRARIES:
        import_module(library).distributed.destroy_process_group()
    try:
        check(*([np.array(own)] for own in losses.values()), ADAM_TOLERANCE)
    except WrongResult as error:
        sys.exit(f"braze's losses are not PyTorch's: {error}")
    if world.rank == 0:
        tokens = steps * batches[0][0].numel()
        rates = {job: tokens * (1 if job[1] == "alone" else world.size) / seconds[job] for job in jobs}
        (folder / "result").write_text(table(rates, world.size))


def table(rates: dict[tuple[str, str], float], ranks: int) -> str:
    lines = [
        f"{GPT_STEP.name} on each rank, in tokens per second\n",
        f"{'':16}{'1 rank':>10}{f'{ranks} ranks':>10}{'scaling':>10}{'with no communication':>24}",
    ]
    for library, title in LIBRARIES.items():
        alone, apart, together = (rates[library, mode] for mode in MODES)
        scalings = f"{together / alone:9.2f}x{apart / alone:23.2f}x"
        lines.append(f"{title:16}{alone:10,.0f}{together:10,.0f}{scalings}")
    lead = rates["braze", "together"] / rates["torch", "together"]
    lines.append(f"\nbraze has {lead:.2f}x the throughput of PyTorch on {ranks} ranks")
    if ranks == 2:
        met = rates["braze", "together"] >= SCALING_GOAL * rates["braze", "alone"] and lead > 1
        lines.append(f"goal of {SCALING_GOAL}x scaling, ahead of PyTorch: {'met' if met else 'missed'}")
    return "\n".join(lines)


def run_job(ranks: int, steps: int) -> str:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit("there is no mpiexec: run `pip install '.[bench]'` in your clone of braze")
    # gloo would otherwise listen on the address of the host's name.
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    with tempfile.TemporaryDirectory() as folder:
        command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed"]
        command += ["--steps", str(steps), "--as-rank", folder]
        environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
        if subprocess.run(command, env=environment, cwd=Path(__file__).parents[1]).returncode:
            sys.exit(f"the job failed on {ranks} ranks")
        return Path(folder, "result").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="to compare with one (%(default)s)")
    parser.add_argument("--steps", type=int, default=20, help="of each kind in a round (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="jobs, each with its own table (%(default)s)")
    parser.add_argument("--as-rank", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.ranks < 2 or min(arguments.steps, arguments.rounds) < 1:
        parser.error("--ranks must be at least 2, and --steps and --rounds at least 1")
    if arguments.as_rank:
        return run_rank(arguments.steps, arguments.as_rank)
    for number in range(1, arguments.rounds + 1):
        with progress(f"round {number} of {arguments.rounds}"):
            result = run_job(arguments.ranks, arguments.steps)
        print(result, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
