"""The first tier: run pending calls one at a time, each on kernels that serve all its sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

from braze.ir.evaluator import StepFailed
from braze.runtime import call_plans, completion, failures, plans
from braze.runtime.bounded import remember
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node, Signature, stored_node
from braze.runtime.liveness import SOLE_OPERAND_COUNT, Key, operands_by_position
from braze.runtime.memory import OutOfMemoryError
from braze.runtime.selection import REUSED_BYTES, dependency_order

BOUND_CALLS = 8192
# A read that needs no more calls than this, each saving no more than this, could never earn a plan.
FEW_CALLS, SMALL_SAVING = 6, 4000

_runners: dict[Signature, Callable[[Node], None]] = {}
plans.bindings.append(_runners)
# Set while tracing: given a node, returns what runs it.
observed: Callable[[Node], Callable[[Node], None]] | None = None


class CallJob:
    """One call as an ordinary launch. It has the attributes of a `realize.Job`."""

    tier = "calls"

    def __init__(self, node: Node) -> None:
        call = node.signature.unpacked or node.signature
        operands = [operand.signature.type for operand in node.operands]
        self.variant, values = call_plans.plan_for(call, operands)
        self.values = dict(zip(self.variant.pattern.sources, values))
        self.program = call_plans.program_of(call, operands)
        self.members = range(len(self.program.signatures))
        self.launch = self.variant.plan.bind(self.values)
        self.overwrites = call.overwrites is not None
        self.uninterruptible = self.overwrites and not executor_for(call.type.device).resumes
        self.stored = [result.stored for result in call.results]

    def outputs(self, nodes: Sequence[Node]) -> Sequence[Node]:
        return nodes[-len(self.stored) :]

    def run(self, node: Node, run_job: Callable[..., None] = completion.run) -> None:
        nodes = [*node.operands, node]
        if node.signature.picks:
            picks = zip(node.picks, node.signature.picks)
            nodes += [_waiting(reference()) or _stand_in(pick, node) for reference, pick in picks]
        run_job(self, nodes, [operand.buffer for operand in node.operands], node.numbers)


def _waiting(pick: Node | None) -> Node | None:
    """Return a result's node, unless it is gone, or has been given a value or an error since."""
    return pick if pick is not None and pick.signature.position is not None else None


def _stand_in(signature: Signature, operand: Node) -> Node:
    """Return a node that no tensor holds."""
    node = Node()
    node.signature, node.operands, node.numbers, node.buffer = signature, (operand,), (), None
    return node


def runner_for(node: Node) -> Callable[[Node], None]:
    signature = node.signature
    if (runner := _runners.get(signature)) is not None:
        return runner
    call = signature.unpacked or signature
    plan, values = call_plans.plan_for(call, [operand.signature.type for operand in node.operands])
    runner = (plan.binder and plan.binder(values, call.results)) or CallJob(node).run
    if call.overwrites is not None:
        runner = functools.partial(with_own_base, runner)
    return remember(_runners, signature, runner, BOUND_CALLS)


def with_own_base(runner: Callable[[Node], None], node: Node) -> None:
    """Run a call whose plan writes over an operand. If anything else can read that, it gets a copy."""
    position: Any = node.signature.overwrites
    if (
        getrefcount(node.operands[position]) > SOLE_OPERAND_COUNT
        or not node.operands[position].signature.overwritable
    ):
        original = node.operands[position]
        type, executor = original.signature.type, executor_for(original.signature.type.device)
        if executor.speculates:  # As a call, the copy is taken back with its original.
            copy = _stand_in(type.copy, original)
            runner_for(copy)(copy)
        else:
            copy = stored_node(executor.allocate(type.nbytes), type)
            executor.copy(copy.buffer, original.buffer, type.nbytes)  # type: ignore[arg-type]
        # The original comes back if the call fails, since a write then falls back to it.
        operands, node.operands = (
            node.operands,
            (*node.operands[:position], copy, *node.operands[position + 1 :]),
        )
        try:
            runner(node)
        except (StepFailed, MemoryError, RuntimeError):
            node.operands = operands
            raise
    else:
        runner(node)


def run(order: list[Node]) -> bool:
    """Run nodes from the list's end, dropping each to free its memory. Return False if one fails."""
    find = (_runners if observed is None else {}).get
    try:
        while order:
            node = order.pop()
            if (runner := find(node.signature)) is not None:
                runner(node)
            elif node.buffer is None and _is_due(node):
                runner = (observed or runner_for)(node)
                if _is_due(node):  # Another thread may have run it while its plan was being built.
                    runner(node)
    except StepFailed as failure:
        failures.blame(node, failure.error)
        return False
    except (OutOfMemoryError, MemoryError) as error:
        awaited = any(node in other.operands for other in order)
        outcome = failures.out_of_memory([node], [] if awaited else [node], error)
        if not isinstance(outcome, StepFailed):
            raise outcome from None
        failures.blame(node, outcome.error)
        return False
    return True


def _is_due(node: Node) -> bool:
    if node.signature.picks:
        return not node.signature.stored and any([_waiting(reference()) for reference in node.picks])
    return not node.signature.stored and node.signature.position is None


def few_calls_for(target: Node) -> list[Node] | None:
    """Return what `run` needs to compute a node, if that is only a few small calls."""
    order = [target]
    for node in order:
        signature = node.signature
        if signature.saving > SMALL_SAVING or signature.overwrites is not None or signature.error is not None:
            return None
        for operand in node.operands:
            if operand.buffer is None:
                if len(order) == FEW_CALLS:
                    return None
                order.append(operand)  # If it comes twice, the later runs first, and the other is skipped.
    return order


def choose(nodes: Sequence[Node], key: Key) -> tuple[list[int], list[int]]:
    """Return the positions of the nodes to run, last first, and of the fresh ones that stay pending.

    As in PyTorch, everything runs, in the order of the calls. Only a large value that is cheap to make waits
    until something needs it, and so takes no memory.
    """
    signatures, fresh = key.signatures, key.fresh
    waiting = {p for p, x in enumerate(signatures) if x.type.nbytes > REUSED_BYTES and x.cheap}
    older = [p for p in range(fresh, len(nodes)) if not signatures[p].stored]
    if not waiting and not older:
        return [*range(fresh - 1, -1, -1)], []
    operands = operands_by_position(nodes, key)
    # An older node may read a fresh one only if another thread made it.
    order = [p for p in dependency_order(operands, [*older, *range(fresh)]) if not signatures[p].stored]
    overwritten = {operands[p][x] for p in order if (x := signatures[p].overwrites) is not None}
    waiting = {
        p
        for p in waiting
        if signatures[p].position is None
        and overwritten.isdisjoint(operands[p])
        and not _frees_memory(p, signatures, operands)
    }
    wanted = [p for p in order if p not in waiting] + ([] if key.settling else list(key.roots))
    chosen = set(dependency_order(operands, wanted))
    return [p for p in reversed(order) if p in chosen], [p for p in order if p not in chosen and p < fresh]


def _frees_memory(position: int, signatures: Sequence[Signature], operands: Sequence[Sequence[int]]) -> bool:
    """Whether a call is smaller than a buffer that it would keep alive."""
    size = signatures[position].type.nbytes
    return any(signatures[x].type.nbytes > size for x in operands[position])
