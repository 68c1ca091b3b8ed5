"""Running totals and extremes, differences and integration."""

from __future__ import annotations

import math

from braze import ir, return_types
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.recording.saving import Saves
from braze.ir import Operand, Value, dtypes
from braze.ops.mathematics import logaddexp
from braze.ops.values import accumulated, is_nan, reject_complex, require_inexact


@publish(inplace=True)
@composite(autocast="float32 on cuda")
def cumsum(input: Value, dim: int, *, dtype: dtypes.dtype | None = None) -> Value:
    """Take the running sum along a dimension."""
    return ir.scan("sum", accumulated(input, dtype), dim)


@publish(inplace=True)
@composite(autocast="float32 on cuda", saves=Saves.INPUTS | Saves.RESULTS)
def cumprod(input: Value, dim: int, *, dtype: dtypes.dtype | None = None) -> Value:
    """Take the running product along a dimension."""
    return ir.scan("prod", accumulated(input, dtype), dim)


def _running_extreme(combine: str, x: Value, dim: int) -> tuple[Value, Value]:
    reject_complex(x)
    best = ir.scan(combine, x, dim)
    if not x.ndim:
        return best, ir.full((), 0, dtypes.int64)
    return best, ir.scan("max", ir.where(ir.eq(x, best) | is_nan(x), ir.iota(x.shape, dim), 0), dim)


@publish()
@composite(saves=Saves.NO_RESULTS)
def cummax(input: Value, dim: int) -> return_types.cummax:
    """Take the running maximum along a dimension, with its indices."""
    return return_types.cummax(*_running_extreme("max", input, dim))


@publish()
@composite(saves=Saves.NO_RESULTS)
def cummin(input: Value, dim: int) -> return_types.cummin:
    """Take the running minimum along a dimension, with its indices."""
    return return_types.cummin(*_running_extreme("min", input, dim))


def _log_scan(x: Value, dim: int) -> Value:
    """Scan by doubling, since no one shift keeps every prefix's exponentials in range."""
    reach = 1
    while reach < x.shape[dim]:
        widths = [(reach, -reach) if other == dim else (0, 0) for other in range(x.ndim)]
        x, reach = logaddexp(x, ir.pad(x, widths, -math.inf)), 2 * reach
    return x


def _on_running_branch(logs: Value, x: Value, dim: int) -> Value:
    """Add whole turns, so that each angle lies near that of the larger of the total and the new term."""
    earlier = ir.pad(logs, [(1, -1) if other == dim else (0, 0) for other in range(x.ndim)], -math.inf)
    angle, restarts = ir.imag(logaddexp(earlier, x)), ir.real(x) > ir.real(earlier)
    drift = ir.scan("sum", ir.where(restarts, 0, angle - ir.imag(earlier)), dim)
    start = ir.scan("max", ir.where(restarts, ir.iota(x.shape, dim), 0), dim)
    turns = ir.round((ir.gather_along(angle - drift, dim, start) + drift - ir.imag(logs)) / math.tau)
    return ir.from_parts(ir.real(logs), ir.imag(logs) + ir.where(is_nan(turns), 0, turns) * math.tau)


@publish()
@composite
def logcumsumexp(input: Value, dim: int) -> Value:
    """Compute log(cumsum(exp(x))), with no overflow."""
    require_inexact(input, NotImplementedError)
    dim = ir.wrap_dim(dim, input.ndim)
    if not input.ndim:
        return input

    def gradient(grad: Value, out: Value, x: Value) -> list[Value]:
        # Sums in logarithms lose the digits that large elements take up.
        grad, x = (own.to(dtypes.promote_types(x.dtype, dtypes.float64)) for own in (grad, x))
        out = _log_scan(x, dim)

        def flowing(part: Value) -> Value:
            logs = ir.where(part > 0, ir.log(ir.where(part > 0, part, 1)) - out, -math.inf)
            return ir.exp(ir.flip(_log_scan(ir.flip(logs, dim), dim), dim) + x)

        def signed(part: Value) -> Value:
            return flowing(part) - flowing(-part)

        return [signed(ir.real(grad)) + signed(ir.imag(grad)) * 1j if x.dtype.is_complex else signed(grad)]

    x = input.widened()
    logs = _on_running_branch(_log_scan(x, dim), x, dim) if x.dtype.is_complex else _log_scan(x, dim)
    return ir.with_gradient(logs, [x], gradient).to(input.dtype)


def _neighbours(x: Value, dim: int) -> tuple[Value, Value]:
    """Return all but the last and all but the first along `dim`."""
    if x.shape[ir.wrap_dim(dim, x.ndim)] == 0:
        return x, x
    return x.narrow(dim, 0, x.shape[dim] - 1), x.narrow(dim, 1, x.shape[dim] - 1)


@publish()
@composite
def diff(
    input: Value, n: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    """Subtract each element from the next along a dimension, `n` times over."""
    if not input.ndim or n < 0:
        raise RuntimeError(f"needs a dimension and an order of 0 or more, not {input.ndim} and {n}")
    dim = ir.wrap_dim(dim, input.ndim)
    pieces = [piece for piece in (prepend, input, append) if piece is not None] if n else [input]
    x = ir.concat([piece.to(ir.result_type(*pieces)) for piece in pieces], dim)
    for _ in range(n):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype is dtypes.bool_ else after - before
    return x


def _strips(y: Value, x: Value | None, dx: Operand | None, dim: int) -> tuple[Value, int]:
    """Return the area of each trapezoid, and `dim` counted from the end."""
    if dtypes.bool_ in (y.dtype, x.dtype if x is not None else None) or not y.ndim:
        raise RuntimeError("expected tensors that have a dimension and are not bool")
    dim = ir.wrap_dim(dim, y.ndim) - y.ndim
    left, right = _neighbours(y, dim)
    if x is None:
        return (left + right) / 2 * (1 if dx is None else dx), dim
    if dx is not None:
        raise TypeError("give either x or dx, not both")
    if x.ndim == 1:
        if x.shape[0] != y.shape[dim]:
            raise RuntimeError(f"there are {x.shape[0]} values of x for {y.shape[dim]} samples")
        x = x.reshape((*x.shape, *[1] * (-dim - 1)))
    x = x.reshape((*[1] * (y.ndim - x.ndim), *x.shape))
    start, stop = _neighbours(x, dim + y.ndim)
    return (left + right) * (stop - start) / 2, dim


@publish("trapezoid", "trapz", method=False)
@composite(saves=Saves.COPIES)
def trapezoid(y: Value, x: Value | None = None, *, dx: Operand | None = None, dim: int = -1) -> Value:
    """Integrate along a dimension, by the trapezoid rule."""
    areas, dim = _strips(y, x, dx, dim)
    return areas.sum(dim)


@publish(method=False)
@composite(saves=Saves.COPIES)
def cumulative_trapezoid(
    y: Value, x: Value | None = None, *, dx: Operand | None = None, dim: int = -1
) -> Value:
    """Take the running integral along a dimension, by the trapezoid rule."""
    return ir.scan("sum", *_strips(y, x, dx, dim))
