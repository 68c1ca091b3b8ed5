"""Walk the tape without running it."""

from __future__ import annotations

from collections.abc import Iterable

from braze.core.recording.applying import edge_of
from braze.core.tensor.tape import Edge, Entry, Output
from braze.core.tensor.tensors import Tensor


def history(tensors: Iterable[Tensor], since: int | None = None) -> set[Edge]:
    """Return the entries and leaves behind `tensors` or, given a rank, only the entries recorded since."""
    found: set[Edge] = set()
    stack = [edge_of(tensor) for tensor in tensors]
    while stack:
        edge = stack.pop()
        if isinstance(edge, Output):
            edge = edge.entry
        if edge is not None and edge not in found and (since is None or edge.rank < since):
            found.add(edge)
            stack += edge.edges if isinstance(edge, Entry) else ()
    return found
