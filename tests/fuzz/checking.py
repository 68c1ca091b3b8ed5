"""Run a script on braze's backends, judge it, and shrink one that fails."""

import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import sys
import traceback

import pytest
import torch

import braze
from braze.core.recording import host_memory
from braze.ir.passes import pipeline
from braze.ir.passes.plan_memory import MemoryPlan
from braze.runtime import executors, realize, settings, threads
from braze.runtime.cpu import pool
from tests.fuzz import scripts, state
from tests.fuzz.memory_plans import checked_offsets
from tests.fuzz.rounding import Judge
from tests.tiers import TIERS


@contextlib.contextmanager
def configured(backend, script, tier):
    """Switch settings with no plan left from before, so that a failure depends on its script alone."""

    def forget():
        executors.executor_for.cache_clear()
        realize.forget_plans()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "verifying", True)
        patch.setattr(settings, "backend", backend)
        patch.setattr(settings, "tier", tier)
        patch.setattr(settings, "guarded_side", script.guarded_side)
        patch.setattr(threads, "_count", script.threads)
        patch.setattr(MemoryPlan, "offsets", checked_offsets)
        # The tensors are small, so that threads would otherwise never share a kernel.
        patch.setattr(pool, "THREADED_WORK", 0)
        patch.setattr(pool, "GRAIN_WORK", 0)
        if script.about_state:
            # Nor would they reach what is done for large memory.
            patch.setattr(host_memory, "SNAPSHOT_BYTES", 128)
            patch.setattr(realize, "WATCHED_BYTES", 64 << 10)
        forget()
        try:
            yield
        finally:
            forget()


def judges_for(script):
    """Return a judge for each triple of sizes at which PyTorch can run the script."""
    judges, kind = [], state.Judge if script.about_state else Judge
    for sizes in script.sizes:
        with contextlib.suppress(Exception):
            judges.append((sizes, kind(functools.partial(scripts.run, torch, script, sizes))))
    return judges


def fault(script, backends, judges=None):
    """Return the first backend that gets the script wrong, and how; or None."""
    judges = judges or judges_for(script)
    for backend, tier in itertools.product(backends, TIERS):
        with configured(backend, script, tier):
            for sizes, judge in judges:
                try:
                    readings = scripts.run(braze, script, sizes)
                except Exception:
                    return backend, f"in the {tier} tier at sizes {sizes}, {traceback.format_exc(limit=-4)}"
                if complaint := judge.complaint(readings):
                    return backend, f"in the {tier} tier at sizes {sizes}, {complaint}"
    return None


def fails(script, backend):
    """Try in a child, which may die on a guard page."""
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(fault(script, [backend]) is not None)
    )
    child.start()
    child.join()
    return child.exitcode != 0


def _smaller(script):
    replace, sizes, lines = functools.partial(dataclasses.replace, script), script.sizes, script.lines
    for position in range(len(sizes)) if len(sizes) > 1 else ():
        yield replace(sizes=sizes[:position] + sizes[position + 1 :])
    for position in reversed(range(len(lines))):
        yield replace(lines=lines[:position] + lines[position + 1 :])
    for position, size in enumerate(sizes[0]) if len(sizes) == 1 else ():
        if size > 3:
            yield replace(sizes=((*sizes[0][:position], 3, *sizes[0][position + 1 :]),))


def shrunk(script, still_fails):
    """Drop repeats and lines, and reduce sizes, while the script stays valid and failing."""
    tried = 0
    while True:
        candidates = list(_smaller(script))
        # Going on from the last success, and then round again, avoids retrying what just proved necessary.
        for offset in range(len(candidates)):
            position = (tried + offset) % len(candidates)
            if judges_for(candidates[position]) and still_fails(candidates[position]):
                script, tried = candidates[position], position
                break
        else:
            return script
