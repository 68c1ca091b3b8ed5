"""Which nodes anything still holds, read from CPython's reference counts.

That lets a plan skip results that no one can read, and write over inputs that die with it. The rules:

- A node is *held* if it has a reference beyond the scan's own and those in the scanned nodes' `operands`:
  a tensor's cell, the tape, a node outside the scan, or a local variable of braze's own code.
- A reference too many is safe, and only keeps a value. So drop local names for nodes before a realize.
- A reference too few is not safe. No two nodes may share one non-empty `operands` tuple, and a bare buffer
  or address does not keep its node's value from being overwritten.
- The counts are measured at import, since they differ between versions of Python.
- They are read under `locks.lock`. A weak reference is no holder, so follow one only under that lock.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice
from sys import getrefcount
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import ref

from braze.ir.passes.apply_extensions import Extension
from braze.runtime.lazy import Node, Signature
from braze.runtime.selection import Snapshot


class Key(NamedTuple):
    """All that decides what a realize does. `scan` returns an equal plain tuple, which is quicker to make."""

    signatures: tuple[Signature, ...]
    wiring: tuple[int, ...]  # The positions of each node's operands, one node after another.
    counts: tuple[int, ...]  # Raw reference counts.
    fresh: int  # How many of the nodes, the first, were recorded since the last realize.
    roots: tuple[int, ...]
    settling: bool
    extensions: tuple[Extension, ...]  # The user's graph passes.


def scan(
    log: Iterable[ref[Node]], roots: Sequence[Node], settling: bool = False, extensions: Hashable = ()
) -> tuple[list[Node], Any]:
    """Return the nodes in reach of the log and the roots, and their `Key`."""
    positions: dict[Node, int] = {}
    for reference in log:
        if (node := reference()) is not None:
            positions[node] = len(positions)
    fresh, places, signatures, wiring = len(positions), [], [], []
    for node in roots:
        places.append(positions.setdefault(node, len(positions)))
    nodes = [*positions]
    for node in nodes:
        signatures.append(node.signature)
        for operand in node.operands:
            if operand in positions:
                wiring.append(positions[operand])
            else:
                wiring.append(position := len(nodes))
                positions[operand] = position
                nodes.append(operand)
    node = operand = None  # type: ignore[assignment]
    counts = (*map(getrefcount, nodes),)
    return nodes, ((*signatures,), (*wiring,), counts, fresh, (*places,), settling, extensions)


def _unheld_count() -> int:
    """Measure the count that `scan` reports for a node with no holder and no user."""
    user, operand = Node(), Node()
    user.signature = operand.signature = None  # type: ignore[assignment]
    user.operands, operand.operands = (operand,), ()
    del operand
    return Key(*scan([ref(user)], ())[1]).counts[1] - 1


def operands_by_position(nodes: Sequence[Node], key: Key) -> list[tuple[int, ...]]:
    remaining = iter(key.wiring)
    return [tuple(islice(remaining, len(node.operands))) for node in nodes]


def snapshot_of(nodes: Sequence[Node], key: Key) -> Snapshot:
    operands = operands_by_position(nodes, key)
    uses = collections.Counter(key.wiring)
    held = [own > _UNHELD_COUNT + uses[position] for position, own in enumerate(key.counts)]
    return Snapshot(key.signatures, operands, held, key.fresh, key.roots, key.settling)


def _count_in(holder: Any) -> int:
    return getrefcount(holder.node)


def is_only_holder(holder: Any) -> bool:
    """Whether nothing but `holder.node` refers to that node."""
    return _count_in(holder) <= _SOLE_COUNT


_UNHELD_COUNT, _SOLE_COUNT = _unheld_count(), _count_in(SimpleNamespace(node=Node()))
# The count of `node.operands[position]`, written just so, when nothing else refers to it.
SOLE_OPERAND_COUNT = (lambda node, position: getrefcount(node.operands[position]))(
    SimpleNamespace(operands=(Node(),)), 0
)
