"""A call with its types settled: traced once, then recorded as one light node each time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.saving import Saves, Saving
from braze.core.recording.templates import traced
from braze.core.tensor.layout import Layout, checked_type, dense, permuted_layout, read_through
from braze.ir import Index, Value, dtypes
from braze.ir.attention_regions import is_batched_product
from braze.ir.costs import multiply_adds
from braze.ir.primitives import markers, sources, views
from braze.ir.value import Kind, in_order
from braze.runtime import tiers
from braze.runtime.callers import user_line
from braze.runtime.lazy import Signature

# Takes the tensors as they appear to the user, the run-time numbers and the sizes.
Body: TypeAlias = Callable[[Sequence[Value], Sequence[Value], Sequence[Index]], list[Value]]

CHEAP_KINDS = (Kind.SOURCE, Kind.ELEMENTWISE, Kind.VIEW, Kind.PAD, Kind.MARKER)

PRODUCT_KINDS = (Kind.MATMUL, Kind.CONVOLUTION)


class Results(list[Value]):
    """A body's results, with what turns their tensors into what the composite returned."""

    pack: Callable[[list[Any]], Any] | None = None


class Traits(NamedTuple):
    """What a trace shows, apart from sizes. Most become attributes of the `Signature`."""

    dtypes: list[dtypes.dtype]
    differentiable: list[bool]
    pack: Callable[[list[Any]], Any] | None
    cheap: bool
    cost: int
    multiplies: bool
    batched: bool
    reduces: bool
    fallible: bool
    gathers: bool
    written: int | None  # The input that the one result is, but for some elements.
    checks: list[
        tuple[int, int | None, markers.Complaint]
    ]  # Those that test one whole input, by its position.


class Call(Signature):
    """`body` applied to tensors of the given layouts.

    A node's operands are whole storage cells, and its numbers are the layouts' starts and then the
    body's own. `keeps_layout` is the rule for the order of the results' dimensions; True is elementwise.
    """

    def __init__(
        self,
        name: str,
        family: Hashable,
        body: Body,
        layouts: Sequence[Layout],
        number_types: tuple[dtypes.dtype, ...] = (),
        sizes: tuple[int, ...] = (),
        keeps_layout: bool | result_strides.Rule = False,
        device: str | None = None,
        saves: Saving = Saves.UNSTATED,
    ) -> None:
        self.body = body
        self.body_family = family
        self.first_site = user_line()
        self.layouts = layouts = tuple(layouts)
        self.body_number_types = number_types = tuple(number_types)
        self.body_sizes = sizes = tuple(sizes)
        self.keeps_layout = keeps_layout
        self.device = device = device or layouts[0].device
        self.saves = saves
        self.default_float = default = dtypes.default_float()
        self.derivatives: dict[int, Any] = {}
        self.calls_with_weights: dict[tuple[int, ...], Call] = {}

        kinds: tuple[Hashable, ...] = (family, default, number_types)
        families: tuple[Hashable, ...] = (family, default)
        view_sizes: tuple[int, ...] = ()
        seen_sizes, starts, contiguous = sizes, 0, True
        for layout in layouts:
            kinds += (layout.kind,)
            seen_sizes += layout.type.shape
            families += (layout.family,)
            view_sizes += layout.sizes
            starts += len(layout.start_strides)
            contiguous = contiguous and layout.contiguous
        self.kinds, self.seen_sizes = kinds, seen_sizes  # Of the body's own sizes, and then its inputs'.
        traits: Traits
        traits, (shapes, bounds, multiply_adds) = traced(kinds, seen_sizes, self._trace)

        rule = (not contiguous and result_strides.elementwise) if keeps_layout is True else keeps_layout
        self.orders = orders = [rule(layouts, shape) for shape in shapes] if rule else [None] * len(shapes)
        self.result_layouts = results = [*map(self._layout_of, shapes, traits.dtypes, orders)]
        self.layout = results[0]
        super().__init__(name, (*families, *orders), view_sizes + sizes, [layout.root for layout in results])
        self.number_types = (dtypes.int64,) * starts + number_types
        self.differentiable, self.pack, self.cheap, self.cost = traits[1:5]
        self.multiplies, self.reduces, self.fallible = traits.multiplies, traits.reduces, traits.fallible
        self.index_checks = [*zip(traits.checks, bounds)]
        self._weigh(traits, multiply_adds)

    def _weigh(self, traits: Traits, multiply_adds: int) -> None:
        seen, written = [*self.layouts, *self.result_layouts], traits.written
        self.written = written
        if written is not None and not self.layouts[written].steps and self.orders == [None]:
            self.overwrites = written
            del seen[-1], seen[written]
        elements = moved = 0
        # A gather reads no more of its source than it writes.
        limit = max(x.numel for x in self.result_layouts) if traits.gathers and written is None else 1 << 62
        for layout in seen:
            count = layout.numel if layout.numel < limit else limit
            moved += count * layout.dtype.itemsize
            if count > elements:
                elements = count
        self.elements, self.saving = elements, tiers.saving(moved, multiply_adds)
        if traits.batched:
            self.scores = self.layout.numel >= sum(layout.numel for layout in self.layouts)

    def inputs_for(self, sizes: Sequence[Index]) -> tuple[list[Value], list[Index]]:
        """Return parameters for the body, and its own sizes, from something like `seen_sizes`."""
        remaining = iter(sizes)
        own = [next(remaining) for _ in self.body_sizes]
        return [sources.parameter([next(remaining) for _ in x.shape], x.dtype) for x in self.layouts], own

    def _trace(self, sizes: Sequence[Index]) -> tuple[Traits, Any]:
        inputs, own = self.inputs_for(sizes)
        outputs = self.run_body(inputs, [sources.number(dtype) for dtype in self.body_number_types], own)
        nodes = in_order(outputs)
        kinds, checks = {node.kind for node in nodes}, _index_checks(inputs, nodes)
        multiplies = not kinds.isdisjoint(PRODUCT_KINDS)
        traits = Traits(
            [x.dtype for x in outputs],
            [*map(is_differentiable, outputs)],
            outputs.pack,
            kinds.issubset(CHEAP_KINDS),
            1 + sum(node.primitive.cost for node in nodes if node.shape),
            multiplies,
            is_batched_product(inputs, nodes),
            kinds.difference(CHEAP_KINDS) == {Kind.REDUCE},
            Kind.CHECK in kinds or Kind.HOST in kinds,
            Kind.GATHER in kinds and not multiplies,
            _written_input(inputs, outputs),
            [(position, own["bounds"].exempt, own["complaint"]) for position, own in checks],
        )
        bounds = tuple((x["bounds"].low, x["bounds"].high, x["complaint"].size) for _, x in checks)
        return traits, (tuple(x.shape for x in outputs), bounds, sum(map(multiply_adds, nodes)))

    def with_weights(self, positions: tuple[int, ...]) -> Call:
        """Return this call as one whose inputs at `positions` are weights in inference."""
        if positions not in self.calls_with_weights:
            twin = self.calls_with_weights[positions] = copy.copy(self)
            twin.weights, twin.family, twin.unpacked = positions, (self.family, positions), self
            vars(twin).pop("size_class", None)
        return self.calls_with_weights[positions]

    def run_body(self, inputs: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> Results:
        token = dtypes.replayed_default.set(self.default_float)
        try:
            outputs = self.body(inputs, numbers, sizes)
            results = Results([x.to(ir.result_type(x)) if x.weak else x for x in outputs])
        finally:
            dtypes.replayed_default.reset(token)
        results.pack = getattr(outputs, "pack", None)
        return results

    def expand(self, cells: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:  # type: ignore[override]
        more_numbers, more_sizes = iter(numbers), iter(sizes)
        inputs = [read_through(x, own.bound(more_numbers, more_sizes)) for x, own in zip(cells, self.layouts)]
        outputs = self.run_body(inputs, list(more_numbers), list(more_sizes))
        return [x if order is None else x.permute(order) for x, order in zip(outputs, self.orders)]

    def _layout_of(
        self, shape: tuple[int, ...], dtype: dtypes.dtype, order: tuple[int, ...] | None
    ) -> Layout:
        if order is None:
            return dense(checked_type(shape, dtype, self.device))
        return permuted_layout(dense(checked_type([shape[dim] for dim in order], dtype, self.device)), order)


def is_differentiable(result: Value) -> bool:
    return result.dtype.is_floating_point and result.primitive is not markers.DETACH


def _index_checks(inputs: list[Value], nodes: list[Value]) -> list[tuple[int, dict[str, Any]]]:
    """Return the position of each input that a check tests whole, with the check's attributes."""
    found = []
    for node in nodes:
        if node.kind is Kind.CHECK and "bounds" in node.attributes:
            index = node.operands[1]
            while index.kind is Kind.VIEW and len(index.operands) == 1 and index.numel():
                index = index.operands[0]
            if index in inputs:
                found.append((inputs.index(index), node.attributes))
    return found


def _written_input(inputs: list[Value], outputs: Sequence[Value]) -> int | None:
    value, writes = markers.unmarked(outputs[0]), False
    while value.kind in (Kind.UPDATE, Kind.SCATTER) or value.primitive is views.RESHAPE:
        value, writes = markers.unmarked(value.operands[0]), writes or value.kind is not Kind.VIEW
    return inputs.index(value) if writes and len(outputs) == 1 and value in inputs else None
