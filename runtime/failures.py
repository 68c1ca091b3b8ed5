"""Errors that only running reveals: results that depend on one raise it, and writes are undone."""

from __future__ import annotations

import copy
import sys
from collections.abc import Sequence
from types import FrameType

from braze.runtime.lazy import Node, Signature
from braze.runtime.selection import Snapshot, dependency_order


def user_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "braze":
        frame = frame.f_back
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def blame(node: Node, error: Exception) -> None:
    """Record that the call which made `node` failed. The next `propagate` deals with its users."""
    site = f" (called at {node.site})" if hasattr(node, "site") else ""
    named = type(error)(f"{node.signature.name}: {error}{site}")
    # The operands stay for now, since they keep alive the values that writes fall back to.
    node.signature = _failed(node.signature, named)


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
    for position in dependency_order(snapshot.operands, range(len(nodes))):
        node = nodes[position]
        error = next((x.signature.error for x in (node, *node.operands) if x.signature.error), None)
        if error is None or (node.signature.error and not node.operands):
            continue
        changed.append(node)
        previous = node.previous() if hasattr(node, "previous") else None
        if previous is not None and previous.signature.error is None:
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
