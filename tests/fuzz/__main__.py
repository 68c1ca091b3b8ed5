"""Run fuzzed programs. Different seeds give different programs, so a long run can be sharded."""

import argparse
import atexit
import ctypes
import faulthandler
import functools
import gc
import importlib
import itertools
import multiprocessing
import os
import sys
import tempfile
import warnings
from pathlib import Path

import hypothesis
import torch

from tests.fuzz import checking, rules, state
from tests.fuzz.programs import programs
from tests.fuzz.scripts import Script

BATCH = 200  # Hypothesis remembers every example of a run.
BATCHES_PER_PROCESS = 5  # A new process compiles the shared routines and common kernels again.
# What the libraries import on first use.
IMPORTED_LATE = ("ml_dtypes", "torch.fx.experimental.symbolic_shapes", "braze.runtime.cpu.executor")


def parse_arguments(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--state", action="store_true", help="fuzz modules, copies, files and shared memory")
    parser.add_argument("--focus", nargs="+", default=(), choices=sorted({r.__name__ for r in rules.RULES}))
    parser.add_argument("--reference-every", type=int, default=4, metavar="N", help="0 for never")
    parser.add_argument("--triton-every", type=int, default=50, metavar="N", help="0 for never")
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


def scripts_of(seed, focus, count):
    """Return up to `count` distinct scripts."""
    drawn = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(focus))
    def collect(script):
        drawn[script] = None

    collect()
    # Hypothesis begins every run with the same, simplest example.
    return [script for script in list(drawn)[1:] if any(line.startswith("read") for line in script.lines)]


class Tally(ctypes.Structure):
    """Shared with the process that runs a batch, which a guard page or PyTorch itself may end."""

    _fields_ = [(name, ctypes.c_int) for name in ("llvm", "reference", "triton", "failures", "judged")]


def drawn_scripts(options, process, tally):
    for batch in range(process * BATCHES_PER_PROCESS, (process + 1) * BATCHES_PER_PROCESS):
        if (wanted := options.programs - tally.llvm) > 0 and options.state:
            yield from (state.program(f"{options.seed} {batch} {x}") for x in range(min(wanted, BATCH)))
        elif wanted > 0:
            yield from scripts_of(f"{options.seed} {batch}", options.focus, min(wanted + 5, BATCH))[:wanted]


def run_batches(options, process, tally, running):
    for script in drawn_scripts(options, process, tally):
        number, backends = tally.llvm + 1, ["llvm"]
        judges = checking.judges_for(script)
        if not judges:
            continue
        running.write_text(str(script))
        tally.llvm = tally.judged = number
        if options.reference_every and number % options.reference_every == 0:
            backends.append("reference")
            tally.reference += 1
        if options.triton_every and number % options.triton_every == 0:
            backends.append("triton-interpreter")
            tally.triton += 1
        found = checking.fault(script, backends, judges)
        tally.judged = 0
        if found:
            tally.failures += 1
            report(script, *found, options.folder / f"failure-{options.seed}-{number}.txt")
        if tally.failures >= options.most_failures:
            return


def fuzz(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    running = options.folder / f"running-{options.seed}.txt"
    context = multiprocessing.get_context("fork")
    tally = context.RawValue(Tally)
    for module in IMPORTED_LATE + ("braze.backends.triton.interpreter",) * bool(options.triton_every):
        importlib.import_module(module)
    gc.freeze()
    atexit.register(gc.unfreeze)  # Triton reports the objects that are left uncollected at exit.
    for process in itertools.count():
        child = context.Process(target=run_batches, args=(options, process, tally, running))
        child.start()
        child.join()
        if child.exitcode > 0:
            return False  # The fuzzer itself has raised.
        if child.exitcode and tally.judged:
            path = running.rename(options.folder / f"failure-{options.seed}-{tally.judged}.txt")
            print(f"signal {-child.exitcode} ended the process; pass --replay {path}")
            tally.failures, tally.judged = tally.failures + 1, 0
        elif child.exitcode:
            print(f"signal {-child.exitcode} ended the process while only PyTorch was running")
        print(
            f"{tally.llvm - tally.failures} programs ran clean, {tally.failures} failed "
            f"({tally.reference} also on the reference, {tally.triton} on Triton's interpreter; "
            f"{sum(os.times()[:4]):.0f} s of CPU)",
            flush=True,
        )
        if tally.llvm >= options.programs or tally.failures >= options.most_failures:
            running.unlink(missing_ok=True)
            return not tally.failures


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False  # It compiles code for each new shape.
    arguments = parse_arguments()
    gc.set_threshold(20_000)
    # The fuzzer's kernels would push the user's own out of the cache.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(BRAZE_CACHE_DIR=cache, BRAZE_CACHE_MEGABYTES="2048")
        clean = [replay(path) for path in arguments.replay] if arguments.replay else [fuzz(arguments)]
    sys.exit(not all(clean))
