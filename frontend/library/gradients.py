"""An operator as an `autograd.Function`, whose arguments and results are flat although its own may not be."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import braze
from braze.autograd.function import Function
from braze.core.tensor.tensors import Tensor

# For each value, how many places it takes among the flat ones, or None if it is not a list of tensors.
Counts = list[int | None]


def _counts(values: Sequence[Any], declared: Sequence[Any]) -> Counts:
    return [
        len(value) if isinstance(value, list) and argument.type.startswith("Tensor") else None
        for value, argument in zip(values, declared)
    ]


def _flat(values: Sequence[Any], counts: Counts) -> tuple[Any, ...]:
    flat: list[Any] = []
    for value, count in zip(values, counts):
        flat += [value] if count is None else value if isinstance(value, (list, tuple)) else [value] * count
    return tuple(flat)


def _nested(flat: Sequence[Any], counts: Counts) -> tuple[Any, ...]:
    rest = iter(flat)
    return tuple(next(rest) if count is None else [next(rest) for _ in range(count)] for count in counts)


class _Call:
    """What a call's flat arguments leave out. It is the function's first argument."""

    def __init__(self, schema: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.returns, self.options = schema.returns, options
        self.inputs = _counts(arguments, schema.arguments)
        self.outputs: Counts = []

    def flat_result(self, result: Any) -> tuple[Any, ...]:
        results = (result,) if len(self.returns) == 1 else result or ()
        self.outputs = _counts(results, self.returns)
        return _flat(results, self.outputs)

    def nested_result(self, flat: Sequence[Any]) -> Any:
        results = _nested(flat, self.outputs)
        return results[0] if len(self.returns) == 1 else results or None

    @contextlib.contextmanager
    def as_declared(self, ctx: Any) -> Iterator[None]:
        flat = ctx.needs_input_grad
        ctx.needs_input_grad = _nested(flat[1:], self.inputs)
        try:
            yield
        finally:
            ctx.needs_input_grad = flat


def function_for(definition: Any) -> type[Function]:
    name, rules = definition.schema.name, definition.rules

    def forward(call: _Call, *flat: Any) -> Any:
        return call.flat_result(definition.run_kernel(_nested(flat, call.inputs), call.options))

    def setup_context(ctx: Any, flat: tuple[Any, ...], output: Any) -> None:
        ctx._call = call = flat[0]
        if rules.get("setup_context") is not None and any(ctx.needs_input_grad):
            extra = {"keyword_only_inputs": call.options} if call.options else {}
            inputs = _nested(flat[1:], call.inputs)
            with call.as_declared(ctx):
                rules["setup_context"](ctx=ctx, inputs=inputs, output=call.nested_result(output), **extra)

    def backward(ctx: Any, *gradients: Any) -> Any:
        if "backward" not in rules:
            raise RuntimeError(
                f"Trying to backward through {name} but no autograd formula was registered. "
                "Please use register_autograd to add one."
            )
        call = ctx._call
        with call.as_declared(ctx):
            returned = rules["backward"](ctx, *_nested(gradients, call.outputs))
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) < len(call.inputs) or any(isinstance(x, Tensor) for x in results[len(call.inputs) :]):
            raise RuntimeError(
                f"the backward of {name} returned {len(results)} gradients, not {len(call.inputs)}"
            )
        return (None, *_flat(results, call.inputs))

    def vmap(info: Any, in_dims: Any, call: _Call, *flat: Any) -> Any:
        dims, arguments = _nested(in_dims[1:], call.inputs), _nested(flat, call.inputs)
        if "vmap" in rules:
            result, out_dims = rules["vmap"](info, dims, *arguments, **call.options)
            results = call.flat_result(result)
            several = len(call.returns) > 1 and isinstance(out_dims, (list, tuple))
            return results, _flat(out_dims if several else [out_dims] * len(call.returns), call.outputs)
        # With no rule, the kernel gets one sample at a time.
        rows = [
            definition.function.apply(
                call, *(x.select(dim, row) if type(dim) is int else x for x, dim in zip(flat, in_dims[1:]))
            )
            for row in range(info.batch_size)
        ]
        return tuple(braze.stack(column) for column in zip(*rows)), (0,) * len(rows[0])

    methods: list[Any] = [forward, setup_context, backward, vmap]
    members = {method.__name__: staticmethod(method) for method in methods}
    overload = definition.schema.overload_name or "default"
    return type(f"GeneratedBackwardFor_{name.replace('::', '_')}_{overload}", (Function,), members)


def through_function(definition: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    call = _Call(definition.schema, arguments, options)
    return call.nested_result(definition.function.apply(call, *_flat(arguments, call.inputs)))
