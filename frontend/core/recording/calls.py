"""A call with its types settled: traced once, then recorded as one light node each time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.saving import Saves, Saving
from braze.core.tensor.layout import Layout, checked_type, dense, permuted_layout, read_through
from braze.ir import Index, Value, dtypes
from braze.ir.attention_regions import may_give_scores
from braze.ir.primitives import markers, sources
from braze.ir.value import Kind, in_order
from braze.runtime.callers import user_line
from braze.runtime.lazy import Signature, size_class_of

# Takes the tensors as they appear to the user, the run-time numbers and the sizes.
Body: TypeAlias = Callable[[Sequence[Value], Sequence[Value], Sequence[Index]], list[Value]]

CHEAP_KINDS = (Kind.SOURCE, Kind.ELEMENTWISE, Kind.VIEW, Kind.PAD, Kind.MARKER)


class Call(Signature):
    """`body` applied to tensors of the given layouts.

    A node's operands are whole storage cells, and its numbers are the layouts' starts and then the
    body's own. `keeps_layout` is the rule for the order of the results' dimensions; True is elementwise.
    """

    saves: Saving = Saves.UNSTATED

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
    ) -> None:
        self.body = body
        self.body_family = family
        self.first_site = user_line()
        self.layouts = tuple(layouts)
        self.body_number_types = tuple(number_types)
        self.body_sizes = tuple(sizes)
        self.keeps_layout = keeps_layout
        self.device = device or layouts[0].device
        self.default_float = dtypes.default_float()
        self.derivatives: dict[int, Any] = {}
        self.calls_with_weights: dict[tuple[int, ...], Call] = {}
        self.pack: Callable[[list[Any]], Any] | None = None

        inputs = [sources.parameter(layout.shape, layout.dtype) for layout in layouts]
        outputs = self.run_body(inputs, [sources.number(dtype) for dtype in number_types], sizes)
        self.differentiable = [
            x.dtype.is_floating_point and x.primitive is not markers.DETACH for x in outputs
        ]
        rule = result_strides.elementwise if keeps_layout is True else keeps_layout
        self.orders = [rule(layouts, tuple(map(int, x.shape))) if rule else None for x in outputs]
        self.result_layouts = [self._layout_of(output, order) for output, order in zip(outputs, self.orders)]
        self.layout = self.result_layouts[0]
        super().__init__(
            name,
            (family, tuple(layout.family for layout in layouts), tuple(self.orders), self.default_float),
            (*(size for layout in layouts for size in layout.sizes), *sizes),
            [layout.root for layout in self.result_layouts],
        )
        starts = sum(len(layout.start_strides) for layout in layouts)
        self.number_types = (dtypes.int64,) * starts + self.body_number_types
        self.expand = self._expand
        self._describe(inputs, nodes := in_order(outputs))
        self.scores = self.multiplies and may_give_scores(inputs, nodes, outputs[0])

    def with_weights(self, positions: tuple[int, ...]) -> Call:
        """Return this call as one whose inputs at `positions` are weights in inference."""
        if positions not in self.calls_with_weights:
            twin = self.calls_with_weights[positions] = copy.copy(self)
            twin.weights, twin.family = positions, (self.family, positions)
            twin.size_class = size_class_of(twin.family, twin.type)
        return self.calls_with_weights[positions]

    def run_body(
        self, inputs: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]
    ) -> list[Value]:
        token = dtypes.replayed_default.set(self.default_float)
        try:
            outputs = self.body(inputs, numbers, sizes)
            return [x.to(ir.result_type(x)) if x.weak else x for x in outputs]
        finally:
            dtypes.replayed_default.reset(token)

    def _expand(
        self, cells: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]
    ) -> list[Value]:
        more_numbers, more_sizes = iter(numbers), iter(sizes)
        inputs = [read_through(x, own.bound(more_numbers, more_sizes)) for x, own in zip(cells, self.layouts)]
        outputs = self.run_body(inputs, list(more_numbers), list(more_sizes))
        return [x if order is None else x.permute(order) for x, order in zip(outputs, self.orders)]

    def _layout_of(self, output: Value, order: tuple[int, ...] | None) -> Layout:
        if order is None:
            return dense(checked_type(output.shape, output.dtype, self.device))
        return permuted_layout(
            dense(checked_type(output.permute(order).shape, output.dtype, self.device)), order
        )

    def _describe(self, inputs: list[Value], nodes: list[Value]) -> None:
        kinds = {node.kind for node in nodes}
        self.cheap = kinds.issubset(CHEAP_KINDS)
        self.cost = 1 + sum(node.primitive.cost for node in nodes if node.shape)
        self.multiplies = Kind.MATMUL in kinds or Kind.CONVOLUTION in kinds
        self.reduces = kinds.difference(CHEAP_KINDS) == {Kind.REDUCE}
        self.fallible = Kind.CHECK in kinds or Kind.HOST in kinds
        # The checks that test one whole input, as (its position, the bounds, the error).
        self.index_checks: list[tuple[int, markers.Bounds, markers.Complaint]] = []
        for node in nodes:
            if node.kind is Kind.CHECK and "bounds" in node.attributes:
                index = node.operands[1]
                while index.kind is Kind.VIEW and len(index.operands) == 1 and index.numel():
                    index = index.operands[0]
                if index in inputs:
                    check = (inputs.index(index), node.attributes["bounds"], node.attributes["complaint"])
                    self.index_checks.append(check)
