"""A level of forward mode. Its tensors carry a tangent with their values."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from braze import ir
from braze.core.recording.applying import apply, edge_of, frozen
from braze.core.recording.calls import Call
from braze.core.recording.registry import functions
from braze.core.recording.writes import write_call
from braze.core.tensor.constants import contiguous_format
from braze.core.tensor.layout import Layout, dense
from braze.core.tensor.levels import Wrapping, move, outermost, wrap, wrapping
from braze.core.tensor.modes import modes, set_grad_enabled
from braze.core.tensor.tensors import Cell, Tensor, alias
from braze.core.transforms.taping import Transform, computed, derived, stored, whole
from braze.ir import Index, Value
from braze.ir.graph import replace
from braze.ir.passes.autodiff import jacobian_vector_product
from braze.ir.primitives.sources import parameter


@dataclasses.dataclass
class Dual(Wrapping):
    """`tangent` is that of the whole storage, so a view of the values is the same view of it."""

    level: Tangents
    primal: Cell
    tangent: Tensor
    # The tensor that it was made from, how that lies in `primal`, and the version at which the two agreed.
    origin: tuple[Tensor, Tensor, int] | None = None

    def frozen(self, tensor: Tensor) -> Dual:
        return Dual(self.level, frozen(whole(self.beneath(tensor)))._cell, self.tangent)

    def detached(self, tensor: Tensor) -> Tensor:
        return self.beneath(tensor).detach()

    def beneath(self, tensor: Tensor) -> Tensor:
        if self.origin is not None and self.origin[0]._version != self.origin[2]:
            self.agree(self.origin[1], self.origin[0])
        result: Tensor = alias(tensor)
        result._cell, result._edge = self.primal, edge_of(tensor)
        return result

    def agree(self, target: Tensor, source: Tensor) -> None:
        assert self.origin is not None
        stored(target, alias(source), "make_dual")
        self.origin = (*self.origin[:2], self.origin[0]._version)

    def described(self, tensor: Tensor, describe: Callable[..., str], notes: Sequence[str]) -> str:
        tangent = self.level.tangent(tensor)
        return describe(self.beneath(tensor), *notes, *([] if tangent is None else [f"tangent={tangent}"]))

    def remains(self) -> Cell:
        return self.primal


class Tangents(Transform):
    paused = False
    always_tracked = False  # Whether tangents get a history even under `no_grad`.

    def dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """Return a tensor with the values and history of `primal`. Writes to either reach the other."""
        if (level := outermost((primal, tangent))) is not None and level.depth >= self.depth:
            raise RuntimeError(
                "make_dual: a tensor already has a tangent at this level, or a later transform"
            )
        layout = primal._layout
        covers = layout.type.nbytes == layout.root.nbytes and layout.dtype is layout.root.dtype
        result = frozen(primal) if covers and not layout.overlaps else primal.clone()
        own = self.attach(result, tangent)
        own.origin = (primal, alias(own.beneath(result)), primal._version)
        own.origin[1]._counter = Cell()
        own.origin[1]._counter.version = 0
        return result

    def attach(self, tensor: Tensor, tangent: Tensor) -> Dual:
        """Give a tensor a tangent, where it is."""
        layout, own = tensor._layout, self.own(tensor)
        if layout.steps or tangent._layout.type is not layout.type:
            root = _zeros(dense(layout.root)) if own is None else own.tangent
            tangent = apply(write_call(layout, tangent._layout, "tangent"), (root, tangent), tensor._starts)
        elif tangent._layout.steps:
            tangent = tangent.clone(memory_format=contiguous_format)
        if own is None:
            wrap(tensor._cell, own := Dual(self, move(tensor._cell, Cell()), tangent))
        own.tangent = tangent
        return own  # type: ignore[no-any-return]

    def primal(self, tensor: Tensor) -> Tensor:
        return tensor if (own := self.own(tensor)) is None else own.beneath(tensor)

    def tangent(self, tensor: Tensor) -> Tensor | None:
        if (own := self.own(tensor)) is None or not tensor.dtype.is_inexact:
            return None
        root: Tensor = own.tangent
        if not tensor._layout.steps:
            return root
        view: Tensor = alias(root)
        view._layout, view._starts, view._base, view._base_edge = tensor._layout, tensor._starts, root, None
        with set_grad_enabled(True):
            edge_of(view)  # It builds the view's history from its base's.
        return view

    @property
    def flowing(self) -> bool:
        return not self.paused and not modes.inference

    def tracking(self) -> contextlib.AbstractContextManager[None]:
        return set_grad_enabled(modes.grad_enabled or self.always_tracked)

    def compute(self, call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        primals = [*map(self.primal, tensors)]
        results = computed(call, primals, numbers)
        if not self.flowing or not any(call.differentiable):
            return results
        with self.tracking():
            tangents = [*map(self.tangent, tensors)]
            present = (*[x is not None for x in tangents],)
            if not any(present):
                return results
            operands = primals + [x for x in tangents if x is not None]
            orders = [x.steps and x.steps[0][1] for x in (result._layout for result in results)]
            variety, layouts = ("tangent", present, *orders), (*[x._layout for x in operands],)
            found = iter(
                apply(
                    derived(call, variety, layouts, lambda: _pushed(call, present, orders)), operands, numbers
                )
            )
        for result, differentiable in zip(results, call.differentiable):
            if differentiable:
                wrap(result._cell, Dual(self, move(result._cell, Cell()), next(found)))
        return results

    def store(self, target: Tensor, source: Tensor, name: str) -> None:
        tangent, primal = self.tangent(source), self.primal(source)
        stored(self.primal(target), primal, name)
        own = self.own(target)
        if self.flowing and target.dtype.is_inexact and (own is not None or tangent is not None):
            with self.tracking():
                self.attach(target, _zeros(source._layout) if tangent is None else tangent)
        if own is not None and own.origin is not None and not own.origin[0]._layout.overlaps:
            own.agree(*own.origin[:2])


def _zeros(layout: Layout) -> Tensor:
    zeros: Tensor = functions["zeros"](layout.shape, dtype=layout.dtype, device=layout.device)
    return zeros


def _pushed(call: Call, present: Sequence[bool], orders: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The tangents are laid out as the results' storage is. `orders` are the views of it that results are."""

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        # Traced apart from the operands' own history, which must not be differentiated.
        samples = [parameter(x.shape, x.dtype) for x in values]
        inputs, tangents = samples[: len(present)], samples[len(present) :]
        results = [*zip(call.run_body(inputs, numbers, sizes), orders, call.differentiable)]
        outputs = [(x, order) for x, order, differentiable in results if differentiable]
        moving = [x for x, flag in zip(inputs, present) if flag]
        found = jacobian_vector_product([x for x, _ in outputs], moving, tangents)
        filled = [ir.full_like(x, 0) if own is None else own for (x, _), own in zip(outputs, found)]
        stored = [
            x.permute(ir.inverse_order(order)) if order else x for x, (_, order) in zip(filled, outputs)
        ]
        return replace(stored, dict(zip(samples, values)))

    return body, call.body_number_types, call.body_sizes


@contextlib.contextmanager
def paused(levels: Iterable[Any]) -> Iterator[None]:
    """Within a block, tangents of these levels stay as they are."""
    before = {level: level.paused for level in levels if isinstance(level, Tangents)}
    for level in before:
        level.paused = True
    try:
        yield
    finally:
        for level, flag in before.items():
            level.paused = flag


def lifted(tensor: Tensor, tape: Any) -> Tensor:
    """Return a stand-in that belongs to a batch level's tape, with any later tangents kept."""
    found = wrapping(tensor._cell)
    if found is None or found.level.depth < tape.depth:
        return tape.wrapped(tensor, False)  # type: ignore[no-any-return]
    if found.level is tape:
        return tensor
    tangent = found.level.tangent(tensor)
    result = frozen(lifted(found.beneath(tensor), tape))
    found.level.attach(result, tangent)
    return result
