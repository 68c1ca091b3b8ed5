"""Record nodes, and compute them on demand.

A repeated step costs one scan of its nodes and one dictionary lookup. The key holds raw reference counts,
so that all decisions can be cached with the launch.
"""

from __future__ import annotations

import collections
import dataclasses
import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter, call, itemgetter
from typing import Any
from weakref import ref

from braze.backends import interrupts
from braze.ir.evaluator import StepFailed
from braze.runtime import completion, failures, plans, settings
from braze.runtime.bounded import remember
from braze.runtime.callers import user_line
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node, Signature, TensorType, stored_node, this_thread
from braze.runtime.liveness import Key, scan, snapshot_of
from braze.runtime.selection import Program, Selection, dependency_order, extract, select, wasteful

# Past this many nodes, work is cut into chunks. Compile time grows with it; fusion barely does.
PENDING_NODES = 512
PINNED_BYTES = 256 << 20
WATCHED_BYTES = 32 << 20
CACHED_STEPS = 2048

# One realize runs at a time: it reads reference counts, and it has the thread pool to itself.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


def record(signature: Signature, operands: tuple[Node, ...], numbers: tuple[Any, ...]) -> Node:
    log = this_thread.pending.log
    if len(log) >= PENDING_NODES:
        _cut_before(signature)
    node = Node()
    node.signature = signature
    node.operands = operands
    node.numbers = numbers
    node.buffer = None
    log.append(ref(node))
    return node


def record_picks(parent: Node) -> list[Node]:
    """Return a node for each result of a call that has several."""
    log = this_thread.pending.log
    nodes = []
    for signature in parent.signature.picks:
        node = Node()
        node.signature = signature
        node.operands = (parent,)
        node.numbers = ()
        node.buffer = None
        log.append(ref(node))
        nodes.append(node)
    return nodes


def record_array(array: Any, type: TensorType) -> Node:
    """Return a node that holds a copy of a NumPy array."""
    pending = this_thread.pending
    pending.pinned_bytes += type.nbytes
    if pending.pinned_bytes > PINNED_BYTES:
        settle()
    return stored_node(executor_for(type.device).upload(array, type), type)


def _cut_before(signature: Signature) -> None:
    """Settle a long run at a call that recurs rarely, so that the chunks of a loop share one plan."""
    pending = this_thread.pending
    if pending.cut_point is None:
        pending.log[:] = [reference for reference in pending.log if reference() is not None]
        if len(pending.log) < PENDING_NODES // 2:
            return
        recent = filter(None, map(call, pending.log[len(pending.log) // 2 :]))
        counts = collections.Counter(node.signature for node in recent if node.signature.position is None)
        recurring = {candidate: times for candidate, times in counts.items() if times > 1} or {signature: 1}
        limit = min(recurring.values()) * 3 // 2 + 1
        rare = [candidate for candidate, times in recurring.items() if times <= limit]
        pending.cut_point = min(rare, key=attrgetter("serial"))
    if signature is pending.cut_point or len(pending.log) >= 2 * PENDING_NODES:
        settle()


def _taker(positions: Sequence[int]) -> Callable[[Sequence[Node]], Sequence[Node]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Job:
    """A launch, and where its operands and results lie among the scanned nodes."""

    def __init__(self, program: Program, members: list[int]) -> None:
        self.program, self.members = program, members
        self.launch = plans.launch_for(program)
        self.overwrites = bool(program.donated)
        self.uninterruptible = self.overwrites and not executor_for(program.device).resumes
        pairs = list(zip(members, program.signatures))
        self.inputs = [position for position, signature in pairs if signature.stored]
        self.numbered = [position for position, signature in pairs if signature.number_types]
        self.outputs = _taker([members[output] for output in program.outputs])
        self.stored = [program.signatures[output].type.stored for output in program.outputs]


@dataclasses.dataclass(slots=True)
class Step:
    """All that a realize does, once its key is known."""

    jobs: list[Job]
    staying: list[int]
    watched: list[int]
    watched_bytes: int


_steps: dict[Hashable, Step] = {}
_selections: dict[Hashable, Selection] = {}
_error, _size_class = attrgetter("error"), attrgetter("size_class")
run_job = completion.run  # Tracing swaps in its own.


def forget_plans() -> None:
    """Drop every cached plan, after a setting that plans depend on has changed."""
    with lock:
        _steps.clear()
        _selections.clear()
        plans.clear()


def realize(targets: Sequence[Node], settling: bool = False) -> None:
    """Compute `targets`, and whatever else is tied to them and worth keeping.

    A signal handler or a finalizer may call this again at any point. The inner call finds the outer one's
    nodes held, so it overwrites none of their buffers, and the outer one at worst computes a value twice.
    """
    pending = this_thread.pending
    with lock:
        outer_depth = completion.depth
        completion.depth = outer_depth + 1
        try:
            while True:
                if completion.due:
                    completion.finish()
                turn = completion.scans = completion.scans + 1
                nodes, key = scan(pending.log, targets, settling, pending.extensions)
                step = _steps.get(key) or _prepare(nodes, Key(*key), turn)
                if step is None or turn != completion.scans:
                    del nodes
                    continue
                if settings.debug_level:
                    _log(step.jobs, nodes)
                job = None
                try:
                    for job in step.jobs:
                        inputs: list[Any] = []
                        numbers: list[Any] = []
                        for position in job.inputs:
                            inputs.append(nodes[position].buffer)
                        for position in job.numbered:
                            numbers += nodes[position].numbers
                        run_job(job, nodes, inputs, numbers)
                    break
                except StepFailed as failure:
                    assert job is not None
                    failures.blame(nodes[job.members[failure.origin]], failure.error)
                    del nodes
        finally:
            completion.depth = outer_depth
        pending.log.clear()
        pending.cut_point = None
        pending.pinned_bytes = 0
        if step.staying:
            if not settling:
                pending.passed_over += [ref(nodes[position]) for position in step.staying]
                del pending.passed_over[:-PENDING_NODES]
            if step.watched:
                pending.watched += [ref(nodes[position]) for position in step.watched]
                pending.watched_bytes += step.watched_bytes
                del nodes
                if pending.watched_bytes > WATCHED_BYTES or len(pending.watched) > PENDING_NODES:
                    _free_wasted_memory()


def _free_wasted_memory() -> None:
    """Compute each watched node that has become the last holder of buffers larger than itself."""
    pending = this_thread.pending
    pending.watched = [x for x in pending.watched if (node := x()) is not None and node.buffer is None]
    pending.watched_bytes, node = 0, None
    nodes, key = scan(pending.watched, ())
    due = [ref(nodes[position]) for position in wasteful(snapshot_of(nodes, Key(*key)), (), False)]
    del nodes, pending.watched[: -PENDING_NODES // 2]
    # One at a time, so that each round of a loop finds the same plan.
    for reference in due:
        if (node := reference()) is not None and not node.signature.stored:
            realize([node])


def settle() -> None:
    """Compute all that this thread's live tensors are waiting for, except large cheap values."""
    pending = this_thread.pending
    passed_over = [
        node for node in map(call, pending.passed_over) if node is not None and node.buffer is None
    ]
    pending.passed_over.clear()
    if passed_over or pending.log:
        realize(list(dict.fromkeys(passed_over)), settling=True)


def _prepare(nodes: Sequence[Node], key: Key, turn: int) -> Step | None:
    """Return the step for a new key, or None if the nodes have changed and must be scanned again."""
    # A handler that read a tensor from here on would enter the compiler a second time.
    with interrupts.deferred(keeps_interrupt=True):
        snapshot, signatures = snapshot_of(nodes, key), key.signatures
        if turn != completion.scans or (any(map(_error, signatures)) and failures.propagate(nodes, snapshot)):
            return None
        # A step that differs from an earlier one only a little in its sizes makes the same choices.
        likeness = key._replace(signatures=(*map(_size_class, signatures),))
        chosen = _selections.get(likeness) or remember(_selections, likeness, select(snapshot), CACHED_STEPS)
        jobs = []
        for program, members in chosen.programs:
            own = (*map(signatures.__getitem__, members),)
            jobs.append(Job(dataclasses.replace(program, signatures=own, extensions=key.extensions), members))
        kept_bytes = sum(signatures[position].type.nbytes for position in chosen.kept_alive)
        return remember(_steps, key, Step(jobs, chosen.staying, chosen.watched, kept_bytes), CACHED_STEPS)


def program_for(targets: Sequence[Node]) -> Program | None:
    """Return what computing only `targets` would run, without running it."""
    return program_and_nodes(targets)[0]


def program_and_nodes(targets: Sequence[Node]) -> tuple[Program | None, list[Node]]:
    """Return `program_for(targets)`, and the node at each of its positions."""
    with lock:
        nodes, key = scan((), targets)
        snapshot = snapshot_of(nodes, Key(*key))
    for signature in snapshot.signatures:
        if signature.error is not None:
            raise signature.error
    outputs = list(dict.fromkeys(snapshot.targets))
    order = dependency_order(snapshot.operands, outputs)
    if not outputs:
        return None, []
    program, members = extract(snapshot, order, outputs, set())
    program = dataclasses.replace(program, extensions=this_thread.pending.extensions)
    return program, [nodes[member] for member in members]


def _log(jobs: Sequence[Job], nodes: Sequence[Node]) -> None:
    for job in jobs:
        calls = sum(nodes[member].buffer is None for member in job.members)
        results = ", ".join(f"{s.type.dtype.name}{list(s.type.shape)}" for s in job.stored)
        print(f"braze: realize {calls} calls at {user_line()} -> {results}", file=sys.stderr)
