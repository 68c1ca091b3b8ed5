"""One step of each recurrent cell, as one composite."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import braze
from braze import ir
from braze.composite import composite
from braze.ir import Value
from braze.nn.functional.affine import linear
from braze.nn.functional.common import same_dtype

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _parts(x: Value, count: int) -> list[Value]:
    """Split the last dimension evenly, with one concat as the gradient."""

    def join(grads: Any, parts: Any, x: Value) -> list[Value]:
        return [ir.concat([ir.full_like(p, 0) if g is None else g for g, p in zip(grads, parts)], -1)]

    width = x.shape[-1] // count
    return ir.with_gradients([x.narrow(-1, part * width, width) for part in range(count)], [x], join)


@composite(name="rnn_step", autocast="low")
def step(
    mode: str, projected: Value, hidden: Value, cell: Value | None, weight: Value, bias: Value | None,
    projection: Value | None,
) -> Any:  # fmt: skip
    """Return the next hidden and cell states, given the input already multiplied by its weight."""
    same_dtype(projected, hidden, cell)
    sigmoid: Callable[[Value], Value] = braze.sigmoid
    dtype, fed = hidden.dtype, projected.widened()
    recalled = ir.matmul(hidden, weight.mT, rounded=False)
    recalled = recalled if bias is None else recalled + bias
    if cell is not None:
        admit, keep, candidate, emit = _parts(fed + recalled, 4)
        cell = sigmoid(keep) * cell + sigmoid(admit) * ir.tanh(candidate)
        hidden = (sigmoid(emit) * ir.tanh(cell)).to(dtype)
        return hidden if projection is None else hidden @ projection.mT, cell.to(dtype)
    if mode == "GRU":
        (fed_reset, fed_keep, fed_new), (reset, keep, new) = _parts(fed, 3), _parts(recalled, 3)
        candidate = ir.tanh(fed_new + sigmoid(fed_reset + reset) * new)
        return ((hidden - candidate) * sigmoid(fed_keep + keep) + candidate).to(dtype), None
    return (ir.tanh if mode == "RNN_TANH" else braze.relu)(fed + recalled).to(dtype), None


@composite(name="rnn_cell", autocast="low")
def cell_step(
    mode: str, input: Value, hidden: Value, cell: Value | None, weight_ih: Value, weight_hh: Value,
    bias_ih: Value | None, bias_hh: Value | None,
) -> Any:  # fmt: skip
    expected = (*input.shape[:-1], weight_hh.shape[1])
    for state in hidden, cell:
        if state is not None and state.shape != expected:
            raise RuntimeError(f"expected a state of shape {list(expected)}, not {list(state.shape)}")
    return step(mode, linear(input, weight_ih, bias_ih), hidden, cell, weight_hh, bias_hh, None)
