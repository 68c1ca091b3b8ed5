"""Record nodes, and compute them on demand.

A repeated step costs one scan of its nodes and one dictionary lookup. The key holds raw reference counts,
so that all decisions can be cached with the launch. Work that has not earned a plan runs call by call.
"""

from __future__ import annotations

import collections
import dataclasses
import sys
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter, call, itemgetter
from typing import Any
from weakref import ref

from braze.backends import interrupts
from braze.ir.evaluator import StepFailed
from braze.runtime import call_by_call, completion, failures, plans, settings, tiers
from braze.runtime.bounded import Weighed
from braze.runtime.callers import user_line
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node, Pending, Signature, TensorType, stored_node, this_thread
from braze.runtime.liveness import Key, scan, snapshot_of
from braze.runtime.locks import lock as lock
from braze.runtime.selection import Program, Selection, dependency_order, extract, select, wasteful

# Past this many nodes, work is cut into chunks. Compile time grows with it; fusion barely does.
PENDING_NODES = 512
PINNED_BYTES = 256 << 20
WATCHED_BYTES = 32 << 20
# For the keys of realizes, and the launches that they lead to; and what a node adds to each.
STEP_BYTES, KEY_BYTES, LAUNCH_BYTES = 24 << 20, 160, 400
SELECTION_BYTES = 8 << 20


def record(signature: Signature, operands: tuple[Node, ...], numbers: tuple[Any, ...]) -> Node:
    log = this_thread.pending.log
    if len(log) >= PENDING_NODES:
        cut_before(signature)
    node = Node()
    node.signature = signature
    node.operands = operands
    node.numbers = numbers
    node.buffer = None
    log.append(ref(node))
    return node


def record_picks(parent: Node) -> list[Node]:
    """Return a node for each result of a call that has several."""
    nodes = []
    for signature in parent.signature.picks:
        node = Node()
        node.signature = signature
        node.operands = (parent,)
        node.numbers = ()
        node.buffer = None
        nodes.append(node)
    parent.picks = references = [*map(ref, nodes)]
    this_thread.pending.log += references
    return nodes


def record_array(array: Any, type: TensorType) -> Node:
    """Return a node that holds a copy of a NumPy array."""
    note_stored(type.nbytes)
    return stored_node(executor_for(type.device).upload(array, type), type)


def note_stored(size: int) -> None:
    """Count the bytes of a value that is made at the call, which pending work may then keep alive."""
    pending = this_thread.pending
    pending.pinned_bytes += size
    if pending.pinned_bytes > PINNED_BYTES:
        settle()


def cut_before(signature: Signature) -> None:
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

    tier = "fused"

    def __init__(
        self, program: Program, members: list[int], found: tuple[plans.Variant, dict[str, int]] | None
    ) -> None:
        self.program, self.members = program, members
        self.variant, self.values = found or plans.variant_for(program)
        self.launch = self.variant.plan.bind(self.values)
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
    saving: int
    reason: str


_steps: Weighed[Hashable, Step | tiers.Tally] = Weighed(STEP_BYTES)
_selections: Weighed[Hashable, Selection] = Weighed(SELECTION_BYTES)
plans.bindings.append(_steps)
_error, _size_class = attrgetter("error"), attrgetter("size_class")
run_job = completion.run  # Tracing swaps in its own.
# Why the latest realize took its tier.
reason = ""


def forget_plans() -> None:
    """Drop every cached plan, after a setting that plans depend on has changed."""
    with lock:
        _selections.clear()
        plans.clear()
        tiers.forget()


def realize(targets: Sequence[Node], settling: bool = False, explicit: bool = False) -> None:
    """Compute `targets`, and whatever else is tied to them and worth keeping. `explicit` asks for fusion.

    A signal handler or a finalizer may call this again at any point. The inner call finds the outer one's
    nodes held, so it overwrites none of their buffers, and the outer one at worst computes a value twice.
    """
    global reason
    pending = this_thread.pending
    if pending.flights is not None:
        pending.flights.poll()
    with lock:
        outer_depth = completion.depth
        completion.depth = outer_depth + 1
        try:
            while True:
                if completion.due:
                    completion.finish()
                turn = completion.scans = completion.scans + 1
                completion.settling = settling
                if len(targets) == 1 and not (explicit or settling) and _ran_few_calls(targets[0], pending):
                    return
                nodes, key = scan(pending.log, targets, settling, pending.extensions)
                step = _steps.get(key)
                if type(step) is not Step:
                    step = _decide(nodes, Key(*key), step, turn, explicit)  # type: ignore[arg-type]
                if step is None or turn != completion.scans:
                    del nodes
                    continue
                if type(step) is not Step:
                    order, staying = step.order  # type: ignore[union-attr, misc]
                    passed_over = [ref(nodes[position]) for position in staying]
                    nodes = [*map(nodes.__getitem__, order)]
                    if settings.debug_level:
                        print(
                            f"braze: realize {len(nodes)} calls one by one at {user_line()}", file=sys.stderr
                        )
                    if call_by_call.run(nodes):
                        break
                    del nodes
                    continue
                reason = step.reason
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
                except StepFailed as failure:
                    assert job is not None
                    failures.blame(nodes[job.members[failure.origin]], failure.error)
                    del nodes
                    continue
                if tiers.debt > 0:
                    tiers.debt -= step.saving
                passed_over = [ref(nodes[position]) for position in step.staying] if step.staying else []
                if step.watched:
                    pending.watched += [ref(nodes[position]) for position in step.watched]
                    pending.watched_bytes += step.watched_bytes
                break
        finally:
            completion.depth = outer_depth
        pending.log.clear()
        pending.cut_point = None
        pending.pinned_bytes = 0
        if passed_over:
            if not settling:
                pending.passed_over += passed_over
                del pending.passed_over[:-PENDING_NODES]
            if pending.watched_bytes > WATCHED_BYTES or len(pending.watched) > PENDING_NODES:
                del nodes
                _free_wasted_memory()


def realize_if_cheap(node: Node) -> bool:
    """Compute a node if that takes only a few small calls and no product. Say whether it has a value."""
    order = call_by_call.few_calls_for(node)
    if (
        order is not None
        and not any([call.signature.multiplies for call in order])
        and settings.tier != "fused"
    ):
        del order
        realize([node])
    return node.buffer is not None


def _ran_few_calls(target: Node, pending: Pending) -> bool:
    """Compute a node with no scan, if it needs only a few small calls. All else stays as it is."""
    global reason
    if settings.tier == "fused" or pending.extensions or settings.debug_level:
        return False
    reason = "a few small calls have nothing to gain from fusion"
    if (order := call_by_call.few_calls_for(target)) is None or not call_by_call.run(order):
        return False
    log = pending.log
    while log and ((node := log[-1]()) is None or node.buffer is not None):
        log.pop()
    return True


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


def _decide(
    nodes: Sequence[Node], key: Key, tally: tiers.Tally | None, turn: int, explicit: bool
) -> Step | tiers.Tally | None:
    """Return how a key that has no fused step runs, or None if its nodes must be scanned again."""
    global reason
    if tally is None:
        if any(map(_error, key.signatures)):
            with interrupts.deferred(keeps_interrupt=True):
                if turn != completion.scans or failures.propagate(nodes, snapshot_of(nodes, key)):
                    return None
        tally = tiers.Tally(key.signatures)
        _steps.add(key, tally, KEY_BYTES * (len(nodes) + 4))
    tier, reason = tiers.forced(explicit, key.extensions) or (
        None,
        "fusion has not been earned yet",
    )
    if tier == "fused" or (tier is None and tally.pays_for_binding()):
        with interrupts.deferred(keeps_interrupt=True):
            if turn != completion.scans:
                return None
            step = _fused_step(nodes, key, tally, reason if tier else None)
        if step is not None:
            _steps.add(key, step, LAUNCH_BYTES * len(nodes))
            return step
    if tally.order is None:
        order = call_by_call.choose(nodes, key)
        if turn != completion.scans:
            return None
        tally.order = order
    return tally


def _fused_step(nodes: Sequence[Node], key: Key, tally: tiers.Tally, forced: str | None) -> Step | None:
    """Return None if that needs a plan which is neither `forced`, for some reason, nor earned."""
    signatures, weight = key.signatures, KEY_BYTES * (len(nodes) + 4)
    # A step that differs from an earlier one only a little in its sizes makes the same choices.
    likeness = key._replace(signatures=(*map(_size_class, signatures),))
    chosen, allowed = _selections.get(likeness), forced is not None
    if chosen is None:
        if not (allowed := allowed or tally.pays_for_plan(likeness, weight)):
            return None
        _selections.add(likeness, chosen := select(snapshot_of(nodes, key)), 2 * weight)
    jobs = []
    for program, members in chosen.programs:
        own = (*map(signatures.__getitem__, members),)
        program = dataclasses.replace(program, signatures=own, extensions=key.extensions)
        found = plans.found_for(program)
        if found is None and not (allowed := allowed or tally.pays_for_plan(likeness, weight)):
            return None
        jobs.append(Job(program, members, found))
    kept_bytes = sum(signatures[position].type.nbytes for position in chosen.kept_alive)
    why = forced or f"this work {'is large' if tally.is_heavy else 'has repeated'} enough to pay for a plan"
    return Step(jobs, chosen.staying, chosen.watched, kept_bytes, tally.saving, why)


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
