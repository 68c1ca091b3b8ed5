"""Primitives that carry structure rather than arithmetic: calls, host steps, checks, custom gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from braze.ir import dtypes
from braze.ir.primitives.elementwise import maximum, minimum, where
from braze.ir.symbolic import Index
from braze.ir.value import GradientRule, Kind, Primitive, Value

ResultType: TypeAlias = tuple[Sequence[Index], dtypes.dtype]

PICK = Primitive("pick", Kind.MARKER, lambda node, results: results[node.attributes["position"]])
CALL = Primitive("call", Kind.MARKER)
HOST = Primitive("host", Kind.HOST, lambda node, *arrays: node.attributes["function"](*arrays))
OVERRIDE = Primitive("override", Kind.MARKER, lambda node, *arrays: arrays)
DETACH = Primitive("detach", Kind.MARKER, lambda node, x: x)
AFTER = Primitive("after", Kind.MARKER, lambda node, x, check: x)
STORE = Primitive("store", Kind.MARKER, lambda node, x: x)
STORE.gradient(lambda grad, out, x: [grad])
DETACH.gradient(lambda grad, out, x: [None])
AFTER.gradient(lambda grad, out, x, check: [grad, None])


def pick(node: Value, position: int) -> Value:
    shape, dtype = node.attributes["results"][position]
    return Value(PICK, (node,), shape, dtype, position=position)


def several(
    primitive: Primitive, operands: Sequence[Value], results: Sequence[ResultType], **attributes: Any
) -> list[Value]:
    """Apply a primitive that has several results."""
    types = tuple((tuple(shape), dtype) for shape, dtype in results)
    node = Value(primitive, operands, (), dtypes.bool_, results=types, **attributes)
    return [pick(node, position) for position in range(len(types))]


def host(
    name: str,
    function: Callable[..., Sequence[Any]],
    operands: Sequence[Value],
    results: Sequence[ResultType],
) -> list[Value]:
    """Run `function` on NumPy arrays, which it must not change, and return its arrays as `results`.

    It must read sizes from its arguments: the same function serves other sizes later.
    """
    return several(HOST, operands, results, name=name, function=function)


def unmarked(x: Value) -> Value:
    """Return the value that `x` is, behind any overridden gradient or check."""
    while x.primitive in (DETACH, AFTER) or (x.primitive is PICK and x.operands[0].primitive is OVERRIDE):
        x = x.operands[0].operands[x.attributes["position"]] if x.primitive is PICK else x.operands[0]
    return x


def detach(x: Value) -> Value:
    """Return `x`, through which no gradient flows."""
    return Value(DETACH, (x,), x.shape, x.dtype)


def store(x: Value, row_major: bool) -> Value:
    """Return `x` in a buffer, whose layout the compiler may choose unless it must be `row_major`."""
    return Value(STORE, (x,), x.shape, x.dtype, row_major=row_major)


def with_gradients(outputs: Sequence[Value], inputs: Sequence[Value], rule: GradientRule) -> list[Value]:
    """Return `outputs`, differentiated by `rule(grads, outputs, *inputs)` rather than by how they were made.

    The rule returns a gradient or None for each input; an unused output has None in `grads`. It must
    take every value it needs from its arguments and close over none.
    """
    return several(OVERRIDE, [*outputs, *inputs], [(out.shape, out.dtype) for out in outputs], rule=rule)


def with_gradient(output: Value, inputs: Sequence[Value], rule: GradientRule) -> Value:
    """`with_gradients` for one output, whose rule is `rule(grad, output, *inputs)`."""
    return with_gradients([output], inputs, lambda grads, outs, *rest: rule(grads[0], outs[0], *rest))[0]


@dataclass(frozen=True)
class Complaint:
    """The error of a failed check. `message` may hold `{value}`, the offender, and `{size}`."""

    error: type[Exception]
    message: str
    size: Index = 0

    def about(self, value: int, size: int) -> Exception:
        return self.error(self.message.format(value=value, size=size))


@dataclass(frozen=True)
class Bounds:
    """The indices that a check accepts, kept so that indices already in memory are tested at the call."""

    low: Index
    high: Index
    exempt: int | None


PASSED = int(dtypes.int64.lowest)
CHECK = Primitive("check", Kind.CHECK, lambda node, offenders, *index: np.max(offenders, initial=PASSED))


def check(x: Value, failed: Value, complaint: Complaint, shown: Value | int = 0, **range_check: Any) -> Value:
    """Return `x`, and raise `complaint` when it is computed if any element of `failed` is true."""
    offenders = where(failed, maximum(shown, PASSED + 1).to(dtypes.int64), PASSED)
    operands = [offenders, *([range_check.pop("index")] if range_check else [])]
    outcome = Value(CHECK, operands, (), dtypes.int64, complaint=complaint, **range_check)
    return Value(AFTER, (x, outcome), x.shape, x.dtype)


def checked_index(
    index: Value,
    size: Index,
    error: type[Exception] = IndexError,
    message: str = "index {value} is out of bounds for a dimension of size {size}",
    negative: bool = False,
    exempt: int | None = None,
) -> Value:
    """Return a user's `index` as int64, clamped to `size` so that it is safe, and check that it was in range.

    With `negative`, indices below zero count from the end. The value `exempt` passes the check.
    """
    complaint = Complaint(error, message, size)
    if size == 0 and index.numel() != 0:
        raise complaint.about(0, 0)
    wide = index.to(dtypes.int64)
    bounds = Bounds(-size if negative else 0, size, exempt)
    failed = (wide < bounds.low) | (wide >= size)
    if exempt is not None:
        failed = failed & ((wide < exempt) | (wide > exempt))
    safe = minimum(maximum(where(wide < 0, wide + size, wide) if negative else wide, 0), size - 1)
    return check(safe, failed, complaint, wide, index=index, bounds=bounds)
