"""Runs a plan so that Ctrl-C, or any other exception from a signal handler, loses no value.

A plan has two parts. The first holds all that can fail and overwrites no input, so it can be abandoned.
The second can neither be abandoned nor repeated: if it is cut short, the next realize finishes it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from braze.backends import interrupts
from braze.ir.kernel import HostStep, Kernel, RoutineStep, is_fallible
from braze.runtime import failures
from braze.runtime.lazy import Node, Signature
from braze.runtime.memory import Buffer, OutOfMemoryError

# Python sees signals between native calls. In element-instructions, this is about 10 ms of one core.
BATCH_WORK = 1_000_000_000


class Unfinished(list[Buffer]):
    """A launch's outputs, which hold their values once `rest` is exhausted.

    `rest` must call native code directly, so that no signal handler can run between taking a call from
    it and making the call. `needs` keeps that code and its memory alive.
    """

    __slots__ = ("needs", "outcome", "rest")
    outcome: list[int]  # Set if `rest` includes checks: it gets the position of one that fails, or else -1.
    needs: Any
    rest: Iterator[Any]


def batches(
    steps: Sequence[Kernel | HostStep], work: Callable[[Any], int]
) -> tuple[list[list[Any]], list[list[Any]]]:
    """Cut a plan into its two parts, and those into single host steps and short runs of kernels."""
    end = max((position + 1 for position, step in enumerate(steps) if is_fallible(step)), default=0)
    parts: tuple[list[list[Any]], list[list[Any]]] = ([], [])
    room = 0
    for position, step in enumerate(steps):
        part, needed = (
            parts[position >= end],
            work(step) if isinstance(step, (Kernel, RoutineStep)) else BATCH_WORK + 1,
        )
        if not part or needed > room:
            part.append([])
            room = BATCH_WORK
        part[-1].append(step)
        room -= needed
    return parts


# The results that are due, with the nodes that wait for them. Guarded by the realize lock.
due: list[tuple[Sequence[Buffer], Sequence[Node], Sequence[Signature]]] = []
# How many realizes are under way, one within the other, and how many have ever scanned their nodes.
depth = scans = 0
settling = False  # Whether the latest realize computes all that is pending.
recalls = 0  # How often a GPU's results have been taken back.


class Speculative:
    """A launch that returns before its checks have run, and so must see the nodes that it may take back."""

    def depart(self, nodes: Sequence[Node], operands: Sequence[Sequence[int]]) -> None:
        raise NotImplementedError


def run(job: Any, nodes: Sequence[Node], inputs: list[Buffer], numbers: Sequence[Any]) -> None:
    """Launch a job of a realize, and store its results in their nodes."""
    outputs, launch = job.outputs(nodes), job.launch
    if isinstance(launch, Speculative):
        launch.depart([nodes[member] for member in job.members], job.program.operands)
    try:
        if job.uninterruptible:
            with interrupts.deferred():
                due.append((job.launch(inputs, numbers), outputs, job.stored))
        else:
            due.append((job.launch(inputs, numbers), outputs, job.stored))
        finish()
    except (OutOfMemoryError, MemoryError) as error:
        raise failures.out_of_memory([nodes[member] for member in job.members], outputs, error) from None
    except BaseException:
        if not job.overwrites:
            due.clear()  # The user may have interrupted it because it takes too long.
        raise


def completed(outputs: Sequence[Buffer]) -> Sequence[Buffer]:
    for _ in getattr(outputs, "rest", ()):
        pass
    return outputs


def finish() -> None:
    """Complete the plan that is due, if any. This may be interrupted, or entered again, at any point."""
    for buffers, nodes, signatures in due:
        if getattr(completed(buffers), "outcome", (-1,))[0] >= 0:
            continue
        for node, buffer, signature in zip(nodes, buffers, signatures):
            buffer.facts = None
            # A signal handler may have stored this node, and gone on to share its buffer.
            if node.buffer is None:
                node.buffer, node.signature, node.operands = buffer, signature, ()
    due.clear()
