"""Counting the arithmetic of matrix products, convolutions and attention, two operations to each product."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Callable
from typing import Any

from braze.core.tensor.nested import tensors_in
from braze.core.tensor.tensors import Tensor
from braze.nn.modules import module as modules
from braze.overrides import TorchFunctionMode

# The forward count, and the operands that each cost as much again if they need a gradient.
Cost = tuple[int, tuple[Tensor, ...]]


def _product(result: Tensor, input: Tensor, *rest: Any, **named: Any) -> Cost:
    other = next(iter((*rest, *named.values())))
    return 2 * result.numel() * input.shape[-1], (input, other)


def _convolution(result: Tensor, input: Tensor, weight: Tensor, *rest: Any, **named: Any) -> Cost:
    return 2 * result.numel() * math.prod(weight.shape[1:]), (input, weight)


def _attention(result: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any) -> Cost:
    return 2 * (query.numel() + result.numel()) * key.shape[-2], (query, key)


def _multi_head(result: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any) -> Cost:
    projected = 2 * query.numel() + key.numel() + value.numel()
    return 2 * projected * query.shape[-1] + 4 * query.numel() * len(key), (query, result)


def _einsum(result: Tensor, equation: str, *operands: Any) -> Cost:
    tensors = tensors_in(operands)
    inputs, _, output = equation.replace(" ", "").partition("->")
    if len(tensors) > 2 or not output:
        raise NotImplementedError("FlopCounterMode counts only an einsum of two operands with a named output")
    summed: dict[str, int] = {}
    for letters, tensor in zip(inputs.split(","), tensors):
        before, _, after = letters.partition("...")
        pairs = (*zip(before, tensor.shape), *zip(after[::-1], tensor.shape[::-1]))
        summed |= {letter: size for letter, size in pairs if letter not in output}
    return 2 * result.numel() * math.prod(summed.values()) * (len(tensors) == 2 and bool(summed)), (*tensors,)


_RULES: dict[str, Callable[..., Cost]] = {
    **dict.fromkeys(("linear", "matmul", "__matmul__", "mm", "bmm"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), lambda result, _, *rest, **named: _product(result, *rest, **named)),
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{
        f"conv_transpose{rank}d": lambda _, input, *rest, **named: _convolution(input, input, *rest, **named)
        for rank in (1, 2, 3)
    },
    "scaled_dot_product_attention": _attention,
    "multi_head_attention_forward": _multi_head,
    "einsum": _einsum,
}


class _Counting(TorchFunctionMode):
    def __init__(self, counter: FlopCounterMode) -> None:
        self.counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", None)) in _RULES:
            output, places = tensors_in(result)[0], ["Global", *self.counter._inside]
            count, operands = _RULES[name](output, *args, **(kwargs or {}))
            self.counter._add(places, name, count)
            if output.requires_grad:
                again = count * sum(operand.requires_grad for operand in operands)
                output.register_hook(lambda _: self.counter._add(places, name, again))
        return result


class FlopCounterMode:
    """Counts by module and by function name. A backward pass counts if its forward pass was in the block."""

    def __init__(
        self, mods: Any = None, depth: int = 2, display: bool = True, custom_mapping: Any = None
    ) -> None:
        if custom_mapping:
            raise NotImplementedError("FlopCounterMode: custom_mapping is not supported")
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, dict[Any, int]] = collections.defaultdict(collections.Counter)
        self._names: dict[Any, str] = {}
        self._inside: list[str] = []
        self._active: contextlib.ExitStack | None = None

    def _add(self, places: list[str], name: str, count: int) -> None:
        for place in set(places) if self._active is not None else ():
            self.flop_counts[place][name] += count

    def _enter_module(self, module: Any, arguments: Any) -> None:
        if module not in self._names:
            named = module.named_modules(prefix=type(module).__name__)
            self._names = {member: name for name, member in named} | self._names
        self._inside.append(self._names[module])

    def _leave_module(self, *details: Any) -> None:
        self._inside.pop()

    def __enter__(self) -> FlopCounterMode:
        self.flop_counts.clear()
        stack = self._active = contextlib.ExitStack()
        stack.enter_context(modules.register_module_forward_pre_hook(self._enter_module))
        stack.enter_context(modules.register_module_forward_hook(self._leave_module, always_call=True))
        stack.enter_context(_Counting(self))
        return self

    def __exit__(self, *exception: Any) -> None:
        stack, self._active, self._names = self._active, None, {}
        if stack is not None:
            stack.close()
        if self.display:
            print(self.get_table())

    def get_total_flops(self) -> int:
        return sum(self.flop_counts["Global"].values())

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        return {place: dict(counts) for place, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        shown = [place for place in self.flop_counts if place.count(".") < (depth or self.depth or math.inf)]
        totals = {place: sum(self.flop_counts[place].values()) for place in sorted(shown)}
        width = max(map(len, totals), default=0)
        return "\n".join(f"{place:<{width}} {total:>20,} FLOP" for place, total in totals.items())
