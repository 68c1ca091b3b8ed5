"""Make views. They share a storage cell, and differ in their layouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from braze import ir
from braze.core.recording.applying import edge_of, storage_call, track_only
from braze.core.recording.calls import Call
from braze.core.recording.pieces import FEW_PENDING, track_cut
from braze.core.tensor.layout import LONGEST_CHAIN, Layout, dense, remember_view, strided
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor, alias
from braze.core.tensor.view_kinds import EXPAND, NARROW, Step
from braze.ir import Index, Value, dtypes

_new = object.__new__


@dataclass(slots=True)
class Transition:
    """Where a view leads from one layout. `flattened` is set if its chain was replaced by strides."""

    layout: Layout
    flattened: Layout | None
    call: Call | None = None


def _transition(parent: Layout, step: Step, name: str) -> Transition | None:
    try:
        layout = parent.stepped(step)
    except (RuntimeError, IndexError) as error:
        raise type(error)(f"{name}: {error}") from None
    transition = None
    if layout is not None:
        geometry = (layout.type, layout.strides, layout.start_strides, layout.conjugated)
        for ancestor in parent.ancestors():
            if (ancestor.type, ancestor.strides, ancestor.start_strides, ancestor.conjugated) == geometry:
                layout = ancestor
        # A write cannot pass back through a broadcast, though it may touch each element only once.
        unwritable = parent.overlaps and not layout.overlaps and any(s[0] is EXPAND for s in layout.steps)
        as_stored = layout.dtype is layout.root.dtype and not layout.conjugated
        if (unwritable or len(layout.steps) > LONGEST_CHAIN) and as_stored:
            transition = Transition(strided(layout.root, layout.shape, layout.strides), layout)
        else:
            transition = Transition(layout, None)
    remember_view(parent, step, transition)
    return transition


def view(tensor: Tensor, name: str, step: Step, start: int | None = None, tracked: bool = True) -> Any:
    """Return a view of `tensor`, or None for a reshape that its strides do not allow.

    The caller checks that `start` keeps the view within the tensor.
    """
    parent = tensor._layout
    transition = parent.views.get(step) or _transition(parent, step, name)
    if transition is None:
        return None
    result = _new(Tensor)
    result._cell = tensor._cell
    result._counter = tensor._counter
    result._layout = transition.layout
    result._starts = tensor._starts if start is None else (*tensor._starts, start)
    if transition.flattened is not None:
        result._starts = (transition.flattened.offset(result._starts),)
    result._base = base = tensor if tensor._base is None else tensor._base
    result._base_edge = base._edge
    result._edge = None
    if tracked and base._edge is not None and modes.grad_enabled:
        if transition.call is None:
            transition.call = _view_call(name, dense(parent.type), step)
        track_only(transition.call, (tensor,), () if start is None else (start,), (result,))
    return result


def _view_call(name: str, parent: Layout, step: Step) -> Call:
    kind, options, own_sizes = step

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        return [kind.read(values[0], numbers[0] if numbers else None, options, sizes)]

    family = (kind, options, len(own_sizes))
    return Call(name, family, body, [parent], [dtypes.int64] * kind.takes_start, own_sizes)


def strided_view(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """Return any view of a tensor's storage."""
    root = tensor._layout.root
    last = offset + sum((extent - 1) * stride for extent, stride in zip(shape, strides))
    if len(shape) != len(strides) or min((*shape, *strides, offset)) < 0:
        raise RuntimeError(f"as_strided: invalid sizes {shape}, strides {strides} or offset {offset}")
    if 0 not in shape and last >= dense(root).numel:
        raise RuntimeError(
            f"as_strided: sizes {shape}, strides {strides} and offset {offset} "
            f"are out of bounds for storage of {dense(root).numel} elements"
        )
    if tensor.dtype is not root.dtype or tensor._layout.conjugated:
        raise NotImplementedError(
            "as_strided of a conjugate, or of a view as another dtype, is not supported"
        )
    result: Tensor = alias(tensor)
    result._layout, result._starts = strided(root, shape, strides), (offset,)
    result._base = tensor if tensor._base is None else tensor._base
    result._base_edge = result._base._edge
    if modes.grad_enabled:
        # The gradient reaches only the elements that `tensor` itself sees.
        call = storage_call("as_strided", tensor._layout, result._layout, None)
        track_only(call, [tensor], tensor._starts + result._starts, [result])
    return result


def split_views(tensor: Tensor, name: str, dim: int, lengths: Sequence[int] | None) -> tuple[Tensor, ...]:
    """Cut a tensor along `dim` into views of these lengths or, with None, into its single positions.

    They share one tape entry, whose gradient is one concat.
    """
    pieces, start = [], 0
    for length in [None] * tensor.shape[dim] if lengths is None else lengths:
        step = (NARROW, (dim, 1), () if length is None else (length,))
        pieces.append(view(tensor, name, step, start, tracked=False))
        start += 1 if length is None else length
    tracked = modes.grad_enabled and edge_of(tensor) is not None
    if tracked and len(pieces) > FEW_PENDING:
        track_cut(tensor, pieces, name, dim, lengths is None)
    elif tracked and pieces:
        parent, key = dense(tensor._layout.type), (name, dim, None if lengths is None else tuple(lengths))
        if key not in parent.views:
            family = (name, dim, len(pieces), lengths is None)
            body = _splitter(dim, len(pieces), lengths is None)
            remember_view(parent, key, Call(name, family, body, [parent], (), lengths or ()))
        track_only(parent.views[key], (tensor,), (), pieces)
    return tuple(pieces)


def _splitter(dim: int, count: int, unbinds: bool) -> Callable[..., list[Value]]:
    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        start: Index = 0
        pieces = []
        for length in [1] * count if unbinds else sizes:
            pieces.append(values[0].narrow(dim, start, length))
            start = start + length
        pieces = ir.with_gradients(pieces, values, join)
        return [piece.squeeze(dim) if unbinds else piece for piece in pieces]

    def join(grads: Sequence[Value | None], pieces: Sequence[Value], x: Value) -> list[Value]:
        return [ir.concat([ir.full_like(p, 0) if g is None else g for g, p in zip(grads, pieces)], dim)]

    return body
