"""The backward call of a call, derived by the autodiff pass, and what the tape must save for it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from braze import ir
from braze.core.recording.calls import Call, is_differentiable
from braze.core.recording.saving import Held, how_held
from braze.core.recording.templates import traced
from braze.core.tensor.layout import Layout, dense
from braze.ir import Index, Value
from braze.ir.graph import replace
from braze.ir.passes.autodiff import vector_jacobian_product
from braze.ir.primitives import markers, sources
from braze.ir.value import Kind, in_order


def _costly(outputs: Sequence[Value]) -> list[Value]:
    """Return the intermediates that are better kept than computed again."""
    return [
        node
        for node in in_order(outputs)
        if (node.kind in (Kind.MATMUL, Kind.CONVOLUTION) and not node.attributes.get("recomputed"))
        or (node.primitive is markers.PICK and node.operands[0].kind in (Kind.HOST, Kind.ROUTINE))
    ]


class _Analysis(NamedTuple):
    residuals: list[int]  # The costly values that the gradient reads, and that are not yet results.
    saved: list[int]
    unchanged: list[bool]  # For a single result: the inputs that get its gradient as it is, with no call.
    failure: NotImplementedError | None


class Derivative:
    """How to differentiate `call` by the inputs whose bits are set in `needs`.

    `call` may be a variant of the original with further results, residuals that the gradient reads.
    `saved` lists what the tape keeps, as positions among the inputs followed by the results.
    """

    def __init__(self, original: Call, needs: int) -> None:
        self.name = original.name
        self.call = original
        self.needed = [position for position in range(len(original.layouts)) if needs >> position & 1]
        self.input_count = len(original.layouts)
        self.sizes = original.seen_sizes
        self.backward_calls: dict[Hashable, Call] = {}
        analysis: _Analysis = traced((original.kinds, needs), self.sizes, self._analyse)[0]
        residuals, self.saved, self.unchanged, self.failure = analysis
        if residuals:
            self.call = _with_residuals(original, residuals)
        self.result_count = len(self.call.results)
        self.changed, self.passes_on = not all(self.unchanged), any(self.unchanged)
        every = (*self.call.layouts, *self.call.result_layouts)
        self.saved_layouts = [every[position] for position in self.saved]
        holding = [(x, *how_held(original.saves, original.layouts, x)) for x in self.saved]
        self.holding = [(position, held) for position, held, _ in holding]
        # The slots of `saved` whose old values stand in for them after a write. Residuals get no writes.
        self.unguarded = [
            slot
            for slot, (position, held, guarded) in enumerate(holding)
            if held is not Held.VALUE and position < self.input_count + len(original.results) and not guarded
        ]
        self.usual: Call | None = None

    def _trace(self, numbers: Sequence[Value], sizes: Sequence[Index]) -> tuple[list[Value], list[Value]]:
        inputs, own = self.call.inputs_for(sizes)
        return inputs, self.call.run_body(inputs, numbers, own)

    def _gradients(
        self, inputs: list[Value], results: list[Value], cotangents: Sequence[Value | None]
    ) -> list[Value]:
        wanted = [inputs[position] for position in self.needed]
        gradients = vector_jacobian_product(results, cotangents, wanted)
        return [
            ir.full_like(x, 0) if gradient is None else gradient for x, gradient in zip(wanted, gradients)
        ]

    def _analyse(self, sizes: Sequence[Index]) -> tuple[_Analysis, tuple[()]]:
        inputs, results = self._trace([sources.number(x) for x in self.call.body_number_types], sizes)
        costly = _costly(results)
        try:
            read, unchanged = self._read_by_gradient(inputs, results, costly)
            residuals = [n for n, value in enumerate(costly) if value in read and value not in results]
            if residuals:
                results = results + [costly[number] for number in residuals]
                read, unchanged = self._read_by_gradient(inputs, results, costly)
        except NotImplementedError as error:
            return _Analysis([], [], [False] * len(self.needed), error), ()
        positions = {value: position for position, value in reversed(list(enumerate(inputs + results)))}
        saved = sorted(position for value, position in positions.items() if value in read)
        return _Analysis(residuals, saved, unchanged, None), ()

    def _read_by_gradient(
        self, inputs: list[Value], results: list[Value], costly: list[Value]
    ) -> tuple[set[Value], list[bool]]:
        cotangents = [sources.parameter(x.shape, x.dtype) if is_differentiable(x) else None for x in results]
        gradients = self._gradients(inputs, results, cotangents)
        read = set(in_order(gradients, {*inputs, *results, *costly}.__contains__))
        return read, [len(results) == 1 and gradient is cotangents[0] for gradient in gradients]

    def backward_call(self, present: tuple[bool, ...], layouts: tuple[Layout, ...]) -> Call:
        """Return the call from the results' gradients that are `present`, then the saved tensors."""
        if self.failure is not None:
            raise self.failure
        if (call := self.backward_calls.get((present, layouts))) is not None:
            return call
        forward = self.call

        def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
            inputs, results = self._trace(numbers, sizes)
            given = iter(values)
            cotangents = [next(given) if flag else None for flag in present]
            replacements = {value: value for value in (*values, *numbers)}
            for position, value in zip(self.saved, given):
                stand_in = (inputs + results)[position]
                if stand_in.shape != value.shape or stand_in.dtype is not value.dtype:
                    raise RuntimeError(f"a tensor saved for the gradient of {self.name} changed its type")
                replacements[stand_in] = value
            gradients = self._gradients(inputs, results, cotangents)
            return replace([x for x, same in zip(gradients, self.unchanged) if not same], replacements)

        family = (forward.kinds, tuple(self.needed), present, tuple(self.saved), tuple(self.unchanged))
        call = Call(f"{self.name}_backward", family, body, layouts, forward.body_number_types, self.sizes)
        call.first_site = forward.first_site
        self.backward_calls[present, layouts] = call
        return call

    def usual_call(self) -> Call:
        """The backward call for a single result whose saved tensors still have their layouts."""
        self.usual = self.backward_call((True,), (dense(self.call.layout.type), *self.saved_layouts))
        return self.usual


def _with_residuals(call: Call, residuals: list[int]) -> Call:
    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        # Traced apart from the operands' own history, so that the residuals are counted alike each time.
        inputs = [sources.parameter(value.shape, value.dtype) for value in values]
        outputs = call.run_body(inputs, numbers, sizes)
        costly = _costly(outputs)
        return replace(outputs + [costly[number] for number in residuals], dict(zip(inputs, values)))

    family = (call.body_family, "residuals", tuple(residuals))
    return Call(
        call.name, family, body, call.layouts, call.body_number_types, call.body_sizes, call.keeps_layout
    )


def derivative_of(call: Call, needs: int) -> Derivative | None:
    """Return the derivative, or None if no result of the call can carry a gradient."""
    if needs not in call.derivatives:
        call.derivatives[needs] = Derivative(call, needs) if any(call.differentiable) else None
    derivative: Derivative | None = call.derivatives[needs]
    return derivative
