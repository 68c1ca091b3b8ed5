"""Orthogonal polynomials, by their three-term recurrences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import described, takes_out
from braze.core.tensor.levels import every_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.ops.values import converted, float_type

STEPS_PER_CALL = 8
Recurrence = Callable[[Value, Value, Value, Value], Value]


def _family(name: str, first: Callable[[Value], Value], following: Recurrence, shifted: bool = False) -> Any:
    """Define a family from its polynomial of degree 1 and `following(x, k, p[k - 1], p[k])`."""

    @composite(name=name)
    def advance(x: Operand, n: Operand, state: list[Value] | None, start: Operand) -> list[Value]:
        dtype = float_type(x, n)
        point, degree = ir.broadcast(converted(x, dtype).to(dtypes.float64), ir.as_value(n).to(dtypes.int64))
        point = 2 * point - 1 if shifted else point
        earlier, current = state or (ir.full_like(point, 1), first(point))
        for step in range(STEPS_PER_CALL):
            k = ir.add(start, step)
            earlier, current = current, ir.where(k < degree, following(point, k, earlier, current), current)
        result = ir.where(degree < 0, 0, ir.where(ir.eq(degree, 0), 1, current)).to(dtype)
        return [ir.detach(value) for value in (result, earlier, current)]

    def evaluate(x: Any, n: Any) -> Tensor:
        highest = (
            (every_sample(n).long().max().item() if n.numel() else 0) if isinstance(n, Tensor) else int(n)
        )
        state = None
        for start in range(1, max(highest, 2), STEPS_PER_CALL):
            result, *state = advance(x, n, state, start)
        return result

    evaluate.__name__ = evaluate.__qualname__ = name
    title = name.replace("_polynomial_", " polynomial ").replace("_", " ").title().replace("Poly", "poly")
    return takes_out(described(f"Evaluate the {title} of degree `n` at `x`.")(evaluate))


def _chebyshev(kind: str, first: Callable[[Value], Value]) -> list[Any]:
    return [
        _family(f"{prefix}chebyshev_polynomial_{kind}", first, lambda x, k, p, q: 2 * x * q - p, bool(prefix))
        for prefix in ("", "shifted_")
    ]


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", lambda x: x)
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", lambda x: 2 * x)
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev("v", lambda x: 2 * x - 1)
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev("w", lambda x: 2 * x + 1)
hermite_polynomial_h = _family(
    "hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * (x * q - k * p)
)
hermite_polynomial_he = _family("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * q - k * p)
laguerre_polynomial_l = _family(
    "laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1)
)
legendre_polynomial_p = _family(
    "legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)
)
