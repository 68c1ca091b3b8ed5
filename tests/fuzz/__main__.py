"""Run fuzzed programs. Different seeds give different programs, so a long run can be sharded."""

import argparse
import dataclasses
import faulthandler
import functools
import gc
import os
import sys
import time
import warnings
from pathlib import Path

import hypothesis
import torch

from tests.fuzz import checking, rules
from tests.fuzz.programs import programs
from tests.fuzz.scripts import Script

BATCH = 250  # Hypothesis remembers every example of a run.


def parse_arguments(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--focus", nargs="+", default=(), choices=sorted({r.__name__ for r in rules.RULES}))
    parser.add_argument("--reference-every", type=int, default=4, metavar="N", help="0 for never")
    parser.add_argument("--triton-every", type=int, default=50, metavar="N", help="0 for never")
    parser.add_argument(
        "--optimize-every", type=int, default=1, metavar="N", help="compile the rest in LLVM's quickest mode"
    )
    parser.add_argument("--most-failures", type=int, default=1, metavar="N", help="stop after this many")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="where failures are written")
    parser.add_argument("--replay", type=Path, nargs="+", help="run and shrink these scripts instead")
    return parser.parse_args(arguments)


def report(script, backend, complaint, path):
    still_fails = functools.partial(checking.fails, backend=backend)
    path.write_text(str(script))
    script = checking.shrunk(script, still_fails)
    path.write_text(str(script))
    print(f"\n{path} fails on {backend}:\n{script}", flush=True)
    print((checking.fault(script, [backend]) or (backend, complaint))[1], flush=True)


def replay(path):
    script = Script.parse(path.read_text())
    for backend in ("reference", "llvm", "triton-interpreter"):
        if checking.fails(script, backend):
            report(script, backend, "", path)
            return False
    print(f"{path} runs clean")
    return True


def scripts_of(seed, focus, batch_size=BATCH):
    """Yield distinct scripts without end."""
    seen = set()
    for batch in range(sys.maxsize):
        drawn = []

        @hypothesis.seed(f"{seed} {batch}")
        @hypothesis.settings(
            max_examples=batch_size,
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(programs(focus))
        def collect(script):
            drawn.append(script)  # noqa: B023

        collect()
        for script in drawn:
            if hash(script) not in seen and any(line.startswith("read") for line in script.lines):
                seen.add(hash(script))
                yield script


def fuzz(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    # If a kernel touches a guard page the process dies, and this file holds the script to replay.
    running = options.folder / f"running-{options.seed}.txt"
    print(f"seed {options.seed}; after a crash, pass --replay {running}", flush=True)
    periods = {"llvm": 1, "reference": options.reference_every, "triton-interpreter": options.triton_every}
    runs, failures, began = dict.fromkeys(periods, 0), 0, time.process_time()
    drawn = scripts_of(options.seed, options.focus, min(options.programs, BATCH))
    for number, script in zip(range(1, options.programs + 1), drawn):
        script = dataclasses.replace(script, optimized=number % options.optimize_every == 0)
        running.write_text(str(script))
        backends = [backend for backend, period in periods.items() if period and number % period == 0]
        runs |= {backend: runs[backend] + 1 for backend in backends}
        if found := checking.fault(script, backends):
            failures += 1
            report(script, *found, options.folder / f"failure-{options.seed}-{number}.txt")
        if number % 500 == 0 or number == options.programs or failures == options.most_failures:
            tally = ", ".join(f"{count} on {backend}" for backend, count in runs.items())
            seconds = time.process_time() - began
            print(
                f"{number - failures} programs ran clean, {failures} failed ({tally}; {seconds:.0f} CPU s)",
                flush=True,
            )
        if failures == options.most_failures:
            break
    running.unlink(missing_ok=True)
    return not failures


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    arguments = parse_arguments()
    # Few kernels are met twice, and they would push the user's own out of the cache.
    os.environ["BRAZE_CACHE_DIR"] = str(arguments.folder / "cache")
    os.environ["BRAZE_CACHE_MEGABYTES"] = "16"
    gc.freeze()
    gc.set_threshold(20_000)
    clean = [replay(path) for path in arguments.replay] if arguments.replay else [fuzz(arguments)]
    sys.exit(not all(clean))
