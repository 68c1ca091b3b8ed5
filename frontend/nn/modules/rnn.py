"""Recurrent layers and cells."""

from __future__ import annotations

import math
import weakref
from typing import Any

import braze
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.nn import init
from braze.nn.functional.affine import linear
from braze.nn.functional.dropouts import dropout as drop_out
from braze.nn.functional.recurrent import GATES, cell_step, precision_for, sweep
from braze.nn.modules.layer import Layer
from braze.nn.utils.rnn import PackedSequence, Packing, packing_of


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Layer):
    _defaults: tuple[tuple[str, Any], ...]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        changed = [
            f"{name}={x}" for name, usual in self._defaults if (x := getattr(self, name, usual)) != usual
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class RNNBase(_Recurrent):
    _defaults = (
        ("proj_size", 0), ("num_layers", 1), ("bias", True), ("batch_first", False), ("dropout", 0),
        ("bidirectional", False),
    )  # fmt: skip

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        for name, flag in ("bias", bias), ("batch_first", batch_first):
            if not isinstance(flag, bool):
                raise TypeError(f"{name} should be of type bool, got: {type(flag).__name__}")
        for name, size in (
            ("input_size", input_size),
            ("hidden_size", hidden_size),
            ("num_layers", num_layers),
        ):
            if size <= 0:
                raise ValueError(f"{name} must be greater than zero, not {size}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, not {dropout}")
        if not 0 <= proj_size < hidden_size or (proj_size and mode != "LSTM"):
            raise ValueError(
                f"proj_size is for LSTM and must be below hidden_size {hidden_size}, not {proj_size}"
            )
        super().__init__(
            mode=mode, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers, bias=bias,
            batch_first=batch_first, dropout=float(dropout), bidirectional=bidirectional, proj_size=proj_size,
        )  # fmt: skip
        gates, outputs, directions = GATES[mode] * hidden_size, proj_size or hidden_size, 1 + bidirectional
        self._all_weights = []
        for layer in range(num_layers):
            shapes: dict[str, Any] = {
                "weight_ih": (gates, outputs * directions if layer else input_size),
                "weight_hh": (gates, outputs),
            }
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for direction in ("", "_reverse")[:directions]:
                self._all_weights.append([f"{name}_l{layer}{direction}" for name in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values()):
                    self._allocate(name, shape, device, dtype)
        self._list_weights()
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Any]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _list_weights(self) -> None:
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self._init_flat_weights()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in (names := vars(self).get("_flat_weights_names", ())):
            self._flat_weights[names.index(name)] = value

    def _weight(self, name: str) -> Any:
        if name in self._parameters:
            return self._parameters[name]
        # Two reads, as PyTorch makes: each advances the power iteration of a spectral norm.
        return getattr(self, name) if hasattr(self, name) else None

    def _init_flat_weights(self) -> None:
        self._flat_weights = [self._weight(name) for name in self._flat_weights_names]
        self._note_weights()

    def _note_weights(self) -> None:
        self._flat_weight_refs = [None if x is None else weakref.ref(x) for x in self._flat_weights]

    def _update_flat_weights(self) -> None:
        """List the weights again if one was replaced. Until then, a program's edits of the list hold."""
        for name, noted in zip(self._flat_weights_names, self._flat_weight_refs):
            if (weight := self._weight(name)) is not None and (noted is None or noted() is not weight):
                self._init_flat_weights()
                return

    def __getstate__(self) -> dict[str, Any]:
        self._update_flat_weights()
        return {name: value for name, value in super().__getstate__().items() if name != "_flat_weight_refs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_flat_weights" in state:
            self._note_weights()
        else:
            self._list_weights()

    def flatten_parameters(self) -> None:
        """Do nothing: no kernel here needs the weights in one block."""

    def _sweep(
        self, x: Tensor, states: list[Tensor], weights: list[Any], backward: bool, packing: Packing | None
    ) -> list[Tensor]:
        """Run one layer in one direction, and return its outputs and final states."""
        bias_ih, bias_hh = weights[2:4] if self.bias else (None, None)
        own = [weights[1], bias_hh, weights[-1] if self.proj_size else None]
        projected, (low, keeps_state) = linear(x, weights[0], bias_ih), precision_for(x)
        # PyTorch hands a plain LSTM to oneDNN as one operation, all of whose inputs autocast rounds.
        keeps_state &= self.mode != "LSTM" or own[2] is not None or packing is not None
        if packing is None:
            return sweep(self.mode, projected, None, states, own, backward, low, keeps_state)
        padded = projected.index_select(0, packing.sources).unflatten(0, packing.active.shape[:2])
        outputs, *finals = sweep(self.mode, padded, packing.active, states, own, backward, low, keeps_state)
        return [outputs.flatten(0, 1).index_select(0, packing.places), *finals]

    def _initial_states(self, hx: Any, x: Tensor, batch: tuple[int, ...]) -> list[Any]:
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
        shapes = [(len(self._all_weights), *batch, width) for width in widths]
        if hx is None:
            return [x.new_zeros(shape) for shape in shapes]
        states = list(hx) if self.mode == "LSTM" else [hx]
        if (given := [tuple(state.shape) for state in states]) != shapes:
            raise RuntimeError(f"{self._get_name()}: Expected hidden size {shapes}, got {given}")
        return states

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        packed = isinstance(input, PackedSequence)
        x, batch_sizes = (input.data, input.batch_sizes.tolist()) if packed else (input, None)
        if x.ndim not in (2, 3):
            raise ValueError(f"{self._get_name()}: Expected input to be 2D or 3D, got {x.ndim}D instead")
        if x.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{self._get_name()}: expected {self.input_size} features, but the input is {x.shape}"
            )
        transposed = self.batch_first and x.ndim == 3
        x = x.transpose(0, 1) if transposed else x
        if len(x) == 0:
            raise RuntimeError(f"{self._get_name()}: Expected sequence length to be larger than 0")
        states = self._initial_states(hx, x, (batch_sizes[0],) if batch_sizes else tuple(x.shape[1:-1]))
        if packed and hx is not None and input.sorted_indices is not None:
            states = [state.index_select(1, input.sorted_indices) for state in states]
        self._update_flat_weights()
        flat = iter(self._flat_weights)
        weights = [[next(flat) for _ in names] for names in self._all_weights]
        if x.dtype is not weights[0][0].dtype and not modes.autocast:
            raise ValueError(
                f"RNN input dtype ({x.dtype}) does not match weight dtype ({weights[0][0].dtype})"
            )
        directions, finals = 1 + self.bidirectional, []
        packing = packing_of(batch_sizes, len(x), x.device) if batch_sizes else None
        for first in range(0, len(weights), directions):
            if first and self.dropout:
                x = drop_out(x, self.dropout, self.training)
            outputs = []
            for at in range(first, first + directions):
                output, *final = self._sweep(
                    x, [state[at] for state in states], weights[at], at > first, packing
                )
                outputs.append(output)
                finals.append(final)
            x = braze.cat(outputs, -1) if self.bidirectional else outputs[0]
        states = [braze.stack(parts) for parts in zip(*finals)]
        if packed and input.unsorted_indices is not None:
            states = [state.index_select(1, input.unsorted_indices) for state in states]
        result = input._replace(data=x) if packed else x.transpose(0, 1) if transposed else x
        return result, tuple(states) if self.mode == "LSTM" else states[0]


class RNN(RNNBase):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        *arguments: Any, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            _plain_mode(nonlinearity), input_size, hidden_size, num_layers, *arguments, **options
        )
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("LSTM", *arguments, **options)


class GRU(RNNBase):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("GRU", *arguments, **options)


class RNNCellBase(_Recurrent):
    _defaults = (("bias", True), ("nonlinearity", "tanh"))
    _mode: str

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, num_chunks: int | None = None,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        gates = (GATES[self._mode] if num_chunks is None else num_chunks) * hidden_size
        self._allocate("weight_ih", (gates, input_size), device, dtype)
        self._allocate("weight_hh", (gates, hidden_size), device, dtype)
        self._allocate("bias_ih", (gates,), device, dtype, bias)
        self._allocate("bias_hh", (gates,), device, dtype, bias)
        self.reset_parameters()


class _Cell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, None, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"{self._get_name()}: Expected input to be 1D or 2D, got {input.ndim}D instead")
        paired = self._mode == "LSTM"
        if hx is None:
            zeros = input.new_zeros((*input.shape[:-1], self.hidden_size))
            hx = (zeros, zeros) if paired else zeros
        hidden, cell = hx if paired else (hx, None)
        for state in hx if paired else (hx,):
            if state.ndim not in (1, 2):
                raise ValueError(
                    f"{self._get_name()}: Expected hidden to be 1D or 2D, got {state.ndim}D instead"
                )
        states = cell_step(
            self._mode, input, hidden, cell, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh,
            *precision_for(input),
        )  # fmt: skip
        return states if paired else states[0]


class RNNCell(_Cell):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def _mode(self) -> str:  # type: ignore[override]
        return _plain_mode(self.nonlinearity)

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        del vars(self)["_mode"]


class LSTMCell(_Cell):
    _mode = "LSTM"


class GRUCell(_Cell):
    _mode = "GRU"
