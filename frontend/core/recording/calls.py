"""A call with its types settled: traced once, then recorded as one light node each time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.saving import Saves, Saving
from braze.core.recording.templates import traced
from braze.core.tensor.layout import Layout, dense_layout, permuted_layout, read_through
from braze.ir import Index, Value, dtypes
from braze.ir.attention_regions import is_batched_product
from braze.ir.costs import multiply_adds
from braze.ir.definedness import require_defined
from braze.ir.primitives import markers, sources, views
from braze.ir.value import Kind, in_order
from braze.runtime import tiers
from braze.runtime.bounded import remember
from braze.runtime.callers import user_line
from braze.runtime.lazy import Signature, next_serial

# Takes the tensors as they appear to the user, the run-time numbers and the sizes.
Body: TypeAlias = Callable[[Sequence[Value], Sequence[Value], Sequence[Index]], list[Value]]

CHEAP_KINDS = (Kind.SOURCE, Kind.ELEMENTWISE, Kind.VIEW, Kind.PAD, Kind.MARKER)

PRODUCT_KINDS = (Kind.MATMUL, Kind.CONVOLUTION)
MOULDS = 8192
SPARED_PER_RESULT = 16
# Finding the user's line is slow, so after this many calls from one mould, the rest take the mould's.
LOCATED_CALLS = 32
# The attributes that each call sets for itself. A mould keeps room for them.
SIZED = (
    "sizes",
    "serial",
    "derivatives",
    "layout",
    "result_layouts",
    "results",
    "type",
    "elements",
    "saving",
)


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


@dataclass(slots=True)
class _Mould:
    """What calls that differ only in their sizes share. `match` gives the rest, where it holds."""

    attributes: dict[str, Any]
    match: Any
    traits: Traits
    rule: result_strides.Rule | None
    uses: int = 0


_moulds: dict[Hashable, list[_Mould]] = {}


class Call(Signature):
    """`body` applied to tensors of the given layouts.

    A node's operands are whole storage cells, and its numbers are the layouts' starts and then the
    body's own. `keeps_layout` is the rule for the order of the results' dimensions; True is elementwise.
    """

    derivatives: dict[int, Any]
    index_checks: tuple[Any, ...]
    result_layouts: tuple[Layout, ...]

    def __init__(
        self,
        name: str,
        family: Hashable,
        body: Body,
        layouts: Sequence[Layout],
        number_types: Sequence[dtypes.dtype] = (),
        sizes: Sequence[int] = (),
        keeps_layout: bool | result_strides.Rule = False,
        device: str | None = None,
        saves: Saving = Saves.UNSTATED,
    ) -> None:
        layouts, sizes, default = tuple(layouts), tuple(sizes), dtypes.default_float()
        key: tuple[Hashable, ...] = (family, name, default, tuple(number_types), device)
        seen_sizes, view_sizes = sizes, ()
        for layout in layouts:
            key += (layout.form,)
            seen_sizes += layout.type.shape
            view_sizes += layout.sizes  # type: ignore[assignment]
        if (moulds := _moulds.get(key)) is None:
            moulds = remember(_moulds, key, [], MOULDS)
        for mould in moulds:
            if (found := mould.match(seen_sizes)) is not None:
                self.__dict__ = mould.attributes.copy()
                break
        else:
            self.name, self.body, self.body_family, self.saves = name, body, family, saves
            self.layouts, self.body_number_types, self.body_sizes = layouts, tuple(number_types), sizes
            self.keeps_layout, self.default_float = keeps_layout, default
            self.seen_sizes = seen_sizes  # Of the body's own sizes, and then its inputs'.
            self.device = device or layouts[0].device
            mould, found = self._learn(moulds)
        if mould.uses < LOCATED_CALLS:
            mould.uses += 1
            self.first_site = user_line()
        shapes, bounds, multiply_adds = found
        self.layouts, self.body_sizes, self.seen_sizes = layouts, sizes, seen_sizes
        self.sizes, self.serial, self.derivatives = view_sizes + sizes, next_serial(), {}
        if mould.rule or len(shapes) > 1:
            self._lay_out(mould, shapes)
        else:
            self.layout = layout = dense_layout(shapes[0], mould.traits.dtypes[0], self.device)
            self.result_layouts, self.results, self.type = (layout,), (layout.type,), layout.type
        if bounds:
            self.index_checks = tuple(zip(mould.traits.checks, bounds))
        self._weigh(mould.traits, multiply_adds)

    def _learn(self, moulds: list[_Mould]) -> tuple[_Mould, Any]:
        """Set the attributes that do not depend on sizes, and keep them if a template says when they hold."""
        layouts, rule = self.layouts, self.keeps_layout
        self.kinds = (
            self.body_family,
            self.default_float,
            self.body_number_types,
            *[x.kind for x in layouts],
        )
        traits, found, match = traced(self.kinds, self.seen_sizes, self._trace)
        self.orders: Sequence[result_strides.Order] = (None,) * len(traits.dtypes)
        self.family = (self.body_family, self.default_float, *[x.family for x in layouts], *self.orders)
        starts = sum([len(layout.start_strides) for layout in layouts])
        self.number_types = (dtypes.int64,) * starts + self.body_number_types
        self.differentiable, self.pack, self.cheap, self.cost = traits[1:5]
        self.multiplies, self.reduces, self.fallible = traits.multiplies, traits.reduces, traits.fallible
        self.written, self.first_site = traits.written, user_line()
        self.index_checks = ()
        # An attribute of the instance is quicker to read than a default of its class.
        self.picks, self.error, self.overwrites, self.stored, self.position = (), None, None, False, None
        rule = result_strides.elementwise if rule is True else rule
        own = dict.fromkeys(SIZED) | vars(self)
        own.update(layouts=(), calls_with_weights=None)
        mould = _Mould(
            own, match, traits, rule if rule and result_strides.may_reorder(rule, layouts) else None
        )
        if match is not None:
            moulds.append(mould)
        self.calls_with_weights: dict[tuple[int, ...], Call] | None = None
        return mould, found

    def _lay_out(self, mould: _Mould, shapes: Sequence[tuple[int, ...]]) -> None:
        if mould.rule and any(orders := [mould.rule(self.layouts, shape) for shape in shapes]):
            self.orders, self.family = orders, (*self.family[: -len(orders)], *orders)  # type: ignore[index]
        self.result_layouts = results = (*map(self._layout_of, shapes, mould.traits.dtypes, self.orders),)
        self.results = (*[layout.root for layout in results],)
        self.layout, self.type = results[0], results[0].root
        if len(results) > 1:
            self.picks = (*[result.pick(position) for position, result in enumerate(self.results)],)

    def _weigh(self, traits: Traits, multiply_adds: int) -> None:
        seen, written, limit = self.layouts + self.result_layouts, traits.written, 1 << 62
        if written is not None:
            if not self.layouts[written].steps and self.orders[0] is None:
                self.overwrites, seen = written, seen[:written] + seen[written + 1 : -1]
        elif traits.gathers:  # It reads no more of its source than it writes.
            limit = max([x.numel for x in self.result_layouts]) if self.picks else self.layout.numel
        elements = moved = 0
        # Fusion cannot spare a product the reading of a large weight.
        spared = SPARED_PER_RESULT * self.layout.numel if traits.multiplies or traits.reduces else limit
        for layout in seen:
            count = layout.numel if layout.numel < limit else limit
            moved += (count if count < spared else spared) * layout.dtype.itemsize
            if count > elements:
                elements = count
        self.elements, self.saving = elements, tiers.saving(moved, multiply_adds)
        if traits.batched:
            self.scores = self.layout.numel >= sum([layout.numel for layout in self.layouts])

    def inputs_for(self, sizes: Sequence[Index]) -> tuple[list[Value], list[Index]]:
        """Return parameters for the body, and its own sizes, from something like `seen_sizes`."""
        remaining = iter(sizes)
        own = [next(remaining) for _ in self.body_sizes]
        return [sources.parameter([next(remaining) for _ in x.shape], x.dtype) for x in self.layouts], own

    def _trace(self, sizes: Sequence[Index]) -> tuple[Traits, Any]:
        inputs, own = self.inputs_for(sizes)
        outputs = self.run_body(inputs, [sources.number(dtype) for dtype in self.body_number_types], own)
        nodes = in_order(outputs)
        require_defined(nodes)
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
        if self.calls_with_weights is None:
            self.calls_with_weights = {}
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

    def expand(self, cells: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        more_numbers, more_sizes = iter(numbers), iter(sizes)
        inputs = [read_through(x, own.bound(more_numbers, more_sizes)) for x, own in zip(cells, self.layouts)]
        outputs = self.run_body(inputs, list(more_numbers), list(more_sizes))
        return [x if order is None else x.permute(order) for x, order in zip(outputs, self.orders)]

    def _layout_of(
        self, shape: tuple[int, ...], dtype: dtypes.dtype, order: tuple[int, ...] | None
    ) -> Layout:
        if order is None:
            return dense_layout(shape, dtype, self.device)
        return permuted_layout(dense_layout(tuple([shape[dim] for dim in order]), dtype, self.device), order)


def is_differentiable(result: Value) -> bool:
    return result.dtype.is_inexact and result.primitive is not markers.DETACH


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
