"""Which tape a call on wrapped tensors goes on.

Each batch level has a tape of its own, over single samples, and the batched calls beneath it go on the next.
So a gradient taken within `vmap` is per sample, and one taken outside is the sum. Tangents share the tape of
their values.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from braze.core.recording.applying import apply, edge_of, flattened, track
from braze.core.recording.calls import Body, Call, Results
from braze.core.recording.derivative import derivative_of
from braze.core.recording.writes import assign, track_write
from braze.core.tensor.layout import Layout, dense
from braze.core.tensor.levels import Level, outermost, wrapping
from braze.core.tensor.modes import modes, no_grad
from braze.core.tensor.tape import Edge
from braze.core.tensor.tensors import Tensor, alias
from braze.runtime.bounded import remember

CACHED_CALLS = 8192


class Transform(Level):
    def compute(self, call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        """Return all of a call's results, with no history on their own tape."""
        raise NotImplementedError

    def store(self, target: Tensor, source: Tensor, name: str) -> None:
        """Write, with no history on the target's own tape."""
        raise NotImplementedError

    def apply(self, call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> Any:
        edges = edges_on(tape_of(tensors), tensors) if modes.grad_enabled else ()
        needs = sum([1 << position for position, edge in enumerate(edges) if edge is not None])
        derivative = derivative_of(call, needs) if needs else None
        results = self.compute(call if derivative is None else derivative.call, tensors, numbers)
        if derivative is not None:
            track(derivative, [edge for edge in edges if edge is not None], tensors, numbers, results)
        return results[0] if call.pack is None else call.pack(results)

    def assign(self, target: Tensor, source: Tensor, name: str) -> None:
        self.store(target, source, name)
        if modes.grad_enabled:
            track_write(target, source if tape_of([source]) is tape_of([target]) else alias(source), False)


def tape_of(tensors: Iterable[Tensor]) -> Any:
    """Return the latest batch level among the tensors, or None for the plain tape."""
    latest = None
    for tensor in tensors:
        found = wrapping(tensor._cell)
        while found is not None and (primal := getattr(found, "primal", None)) is not None:
            found = wrapping(primal)
        if found is not None and (latest is None or found.level.depth > latest.depth):
            latest = found.level
    return latest


def edges_on(tape: Level | None, tensors: Iterable[Any]) -> list[Edge | None]:
    """Return the edges of the tensors that belong to a tape."""
    edges = [edge_of(x) if isinstance(x, Tensor) else None for x in tensors]
    return [edge if edge is None or tape_of([x]) is tape else None for x, edge in zip(tensors, edges)]


def computed(call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
    """`Transform.compute`, for any tensors."""
    if (level := outermost(tensors)) is not None:
        return level.compute(call, tensors, numbers)  # type: ignore[no-any-return]
    if call.picks and call.pack is None:  # A variant with residuals.
        call = derived(
            call, "listed", call.layouts, lambda: (call.run_body, call.body_number_types, call.body_sizes)
        )
    return flattened(apply(call, [*map(alias, tensors)], numbers))


def stored(target: Tensor, source: Tensor, name: str) -> None:
    """`Transform.store`, for any tensors."""
    if (level := outermost((target, source))) is not None:
        level.store(target, source, name)
    else:
        with no_grad():
            assign(alias(target), source, name)


def whole(tensor: Tensor) -> Tensor:
    """Return all of a tensor's storage, with no history."""
    root: Tensor = alias(tensor)
    root._layout, root._starts = dense(tensor._layout.root), ()
    return root


_calls: dict[Any, Call] = {}


def derived(call: Call, variety: Any, layouts: tuple[Layout, ...], define: Any) -> Call:
    """Return a call that is made from another, and returns a list.

    `define()` gives its body, number types and sizes. `variety` says how it is made, apart from sizes.
    """
    if (found := _calls.get(key := (call, variety, layouts))) is not None:
        return found
    body: Body
    body, number_types, sizes = define()

    def listing(*arguments: Any) -> Results:
        results = Results(body(*arguments))
        results.pack = operator.itemgetter(slice(len(results)))  # The tape may add residuals.
        return results

    family = (call.body_family, call.default_float, len(call.body_sizes), variety)
    order = call.keeps_layout if variety == "listed" else False
    return remember(
        _calls, key, Call(call.name, family, listing, layouts, number_types, sizes, order), CACHED_CALLS
    )
