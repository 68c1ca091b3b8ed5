"""One step of each recurrent cell, and a layer's loop over such steps, each as one composite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ir.loops import last_of, loop
from braze.nn.functional.affine import linear
from braze.nn.functional.common import same_dtype
from braze.ops.elementwise import where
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


def _advanced(
    mode: str, projected: Any, active: Any, states: list[Any], weights: Sequence[Any], *precision: Any
) -> list[Any]:
    """Return the states after one step. A sequence that is not `active` keeps its own."""
    following = step(mode, projected, states[0], states[1] if mode == "LSTM" else None, *weights, *precision)
    pairs = zip(following, states)
    return [new if active is None else where(active, new, old.to(new.dtype)) for new, old in pairs]


@composite(name="rnn_layer")
def _looped(
    mode: str, projected: Value, active: Value | None, states: Sequence[Value],
    weights: Sequence[Value | None], reverse: bool, low: dtypes.dtype | None, keeps_state: bool,
) -> list[Value]:  # fmt: skip
    def advance(
        carried: list[Value], rows: list[Value], given: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        remaining = iter(given)
        own = [None if weight is None else next(remaining) for weight in weights]
        return _advanced(mode, rows[0], rows[1] if rows[1:] else None, carried, own, low, keeps_state), []

    for size in weights[0].shape + (weights[2].shape if weights[2] is not None else ()):  # type: ignore[union-attr]
        int(size)  # Fixed, so that the weights can be packed once for all rounds.
    sequences, constants = (
        [projected, *[active] * (active is not None)],
        [x for x in weights if x is not None],
    )
    # Under autocast, the first step may change the states' dtypes.
    trial, _ = advance(list(states), [x.select(0, 0) for x in sequences], constants)  # type: ignore[union-attr]
    first = [state.to(later.dtype) for state, later in zip(states, trial)]
    stacks, _ = loop(advance, first, sequences, constants, reverse)  # type: ignore[arg-type]
    return [stacks[0], *(last_of(stack, reverse) for stack in stacks)]


def sweep(
    mode: str, projected: Tensor, active: Tensor | None, states: list[Tensor], weights: list[Any],
    reverse: bool, *precision: Any,
) -> list[Tensor]:  # fmt: skip
    """Run one layer in one direction. Return its outputs, and then its final states.

    `weights` are the hidden state's weight and bias, and the projection.
    """
    if projected._layout.device == "cpu" and len(projected) > 1:
        return _looped(mode, projected, active, states, weights, reverse, *precision)
    # On a GPU a step's kernels replay as a graph, which beats a loop that the host drives.
    steps = [*zip(projected.unbind(0), [None] * len(projected) if active is None else active.unbind(0))]
    outputs = []
    for fed, own in reversed(steps) if reverse else steps:
        states = _advanced(mode, fed, own, states, weights, *precision)
        outputs.append(states[0])
    return [braze.stack(outputs[::-1] if reverse else outputs), *states]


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
