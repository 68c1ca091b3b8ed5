"""Errors that only running reveals: results that depend on one raise it, and writes are undone."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from braze.ir.evaluator import StepFailed
from braze.runtime.callers import line_at
from braze.runtime.lazy import Node, Signature, this_thread
from braze.runtime.memory import exhausted
from braze.runtime.selection import Snapshot, dependency_order


def _documented(error: Exception) -> Exception:
    """NumPy allocates for itself in host steps."""
    return exhausted(error) if isinstance(error, MemoryError) else error


def blame(node: Node, error: Exception) -> None:
    """Record that the call which made `node` failed. The next `propagate` deals with its users."""
    error = _documented(error)
    site = f" (called at {line_at(*node.site)})" if hasattr(node, "site") else ""
    named = type(error)(f"{node.signature.name}: {error}{site}")
    # The operands stay for now, since they keep alive the values that writes fall back to.
    node.signature = _failed(node.signature, named)


def out_of_memory(calls: Sequence[Node], outputs: Sequence[Node], error: Exception) -> Exception:
    """Return what a plan that could not allocate raises. The call with the largest result is to blame."""
    error = _documented(error)
    pending = [position for position, node in enumerate(calls) if not node.signature.stored]
    origin = max(pending, key=lambda p: sum(result.nbytes for result in calls[p].signature.results))
    if list(outputs) != [calls[origin]] or hasattr(calls[origin], "previous"):
        return StepFailed(origin, error)
    # Nothing waits for it, so it can be tried again when it is next read.
    log = this_thread.pending.log
    log[:] = [reference for reference in log if reference() is not calls[origin]]
    return error


def was_undone(node: Node | None) -> bool:
    """Say whether a write has just been replaced by the value before it."""
    return node is not None and node.signature is node.signature.type.copy and hasattr(node, "previous")


def _failed(signature: Signature, error: Exception) -> Signature:
    failed = Signature("failed", "failed", (), signature.results)
    failed.error, failed.stored = error, True
    return failed


def propagate(nodes: Sequence[Node], snapshot: Snapshot) -> bool:
    """Spread failures to what depends on them, and return whether any node changed.

    Raises if a target failed or a write was undone, so that no error passes unseen.
    """
    if all(signature.error is None for signature in snapshot.signatures):
        return False
    raised: Exception | None = None
    changed: list[Node] = []
    kept_alive = [node.operands for node in nodes]
    # Had the call raised at once, no later write would have happened. Undoing only those that depend on it
    # would leave an optimizer's step half done.
    blamed = [p for p in range(snapshot.fresh) if nodes[p].signature.error and nodes[p].operands]
    later = range(blamed[0] + 1, snapshot.fresh) if blamed and snapshot.settling else range(0)
    for position in dependency_order(snapshot.operands, range(len(nodes))):
        node = nodes[position]
        error = next((x.signature.error for x in (node, *node.operands) if x.signature.error), None)
        previous = node.previous() if hasattr(node, "previous") else None
        undoable = previous is not None and previous.signature.error is None
        if undoable and position in later and node.buffer is None:
            error = error or nodes[blamed[0]].signature.error
        if error is None or (node.signature.error and not node.operands):
            continue
        changed.append(node)
        if previous is not None and undoable:
            node.signature, node.operands = node.signature.type.copy, (previous,)
            raised = raised or error
        else:
            node.signature, node.operands = _failed(node.signature, error), ()
            raised = raised or (error if snapshot.settling else None)
        node.numbers = ()
    del kept_alive
    for position in snapshot.roots:
        raised = raised or (None if snapshot.settling else nodes[position].signature.error)
    if raised is not None:
        raise copy.copy(raised)
    return bool(changed)
