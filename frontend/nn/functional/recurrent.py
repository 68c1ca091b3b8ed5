"""One step of each recurrent cell, as one composite."""

from __future__ import annotations

from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.nn.functional.affine import linear
from braze.nn.functional.common import same_dtype
from braze.ops.mathematics import relu, sigmoid

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _parts(x: Value, count: int) -> list[Value]:
    """Split the last dimension evenly, with one concat as the gradient."""

    def join(grads: Any, parts: Any, x: Value) -> list[Value]:
        return [ir.concat([ir.full_like(p, 0) if g is None else g for g, p in zip(grads, parts)], -1)]

    width = x.shape[-1] // count
    return ir.with_gradients([x.narrow(-1, part * width, width) for part in range(count)], [x], join)


def precision_for(x: Tensor) -> tuple[dtypes.dtype | None, bool]:
    """Return the dtype that autocast gives products, if any, and whether states keep theirs (on the CPU)."""
    if not modes.autocast or x.dtype is dtypes.float64:
        return None, True
    return modes.autocast.get(x.device.type), x.device.type == "cpu"


def _cast(low: dtypes.dtype | None, *values: Value | None) -> list[Any]:
    return [x if x is None or x.dtype is dtypes.float64 else x.to(low or x.dtype) for x in values]


@composite(name="rnn_step")
def step(
    mode: str, projected: Value, hidden: Value, cell: Value | None, weight: Value, bias: Value | None,
    projection: Value | None, low: dtypes.dtype | None = None, keeps_state: bool = True,
) -> Any:  # fmt: skip
    """Return the next hidden and cell states, given the input already multiplied by its weight."""
    rounded, rounded_cell, weight, bias, projection = _cast(low, hidden, cell, weight, bias, projection)
    same_dtype(projected, rounded, rounded_cell)
    if not keeps_state:
        hidden, cell = rounded, rounded_cell
    # A state that passes through a gate, and not only through a product, keeps its precision.
    dtype = ir.result_type(projected, cell if cell is not None else hidden if mode == "GRU" else rounded)
    fed = projected.widened()
    recalled = ir.matmul(rounded, weight.mT, rounded=False)
    recalled = recalled if bias is None else recalled + bias
    if cell is not None:
        admit, keep, candidate, emit = _parts(fed + recalled, 4)
        cell = sigmoid(keep) * cell + sigmoid(admit) * ir.tanh(candidate)
        hidden = (sigmoid(emit) * ir.tanh(cell)).to(dtype)
        return hidden if projection is None else hidden.to(projection.dtype) @ projection.mT, cell.to(dtype)
    if mode == "GRU":
        (fed_reset, fed_keep, fed_new), (reset, keep, new) = _parts(fed, 3), _parts(recalled, 3)
        candidate = ir.tanh(fed_new + sigmoid(fed_reset + reset) * new)
        return ((hidden - candidate) * sigmoid(fed_keep + keep) + candidate).to(dtype), None
    return (ir.tanh if mode == "RNN_TANH" else relu)(fed + recalled).to(dtype), None


@composite(name="rnn_cell")
def cell_step(
    mode: str, input: Value, hidden: Value, cell: Value | None, weight_ih: Value, weight_hh: Value,
    bias_ih: Value | None, bias_hh: Value | None, low: dtypes.dtype | None = None,
    keeps_state: bool = True,
) -> Any:  # fmt: skip
    expected = (*input.shape[:-1], weight_hh.shape[1])
    for state in hidden, cell:
        if state is not None and state.shape != expected:
            raise RuntimeError(f"expected a state of shape {list(expected)}, not {list(state.shape)}")
    projected = linear(*_cast(low, input, weight_ih, bias_ih))
    return step(mode, projected, hidden, cell, weight_hh, bias_hh, None, low, keeps_state)
