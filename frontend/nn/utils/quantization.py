"""Linear layers whose weights are kept in 8 or 4 bits, and widened within the kernels that read them."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import TypeVar

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.ir.primitives.markers import store
from braze.nn.modules.linear import Linear
from braze.nn.modules.module import Module

Model = TypeVar("Model", bound=Module)

# In 4 bits, each run of 32 weights is 16 bytes: the first 16 in their low halves, and the rest in the high.
RUN, HALF_RUN = 32, 16
# A group's range is narrowed by each of these in turn, and the one with the least squared error is kept.
CLIPPINGS = (1.0, 0.95, 0.9, 0.85)


def _groups(codes: Value, scales: Value, offsets: Value) -> tuple[Value, Value, Value]:
    """Return all three as [output, group, run of the group, byte of the run]."""
    (outputs, groups), width = scales.shape, codes.shape[1]
    runs = codes.reshape((outputs, groups, width // groups // HALF_RUN, HALF_RUN)).to(dtypes.int32)
    scales, offsets = (x.to(dtypes.float32).reshape((outputs, groups, 1, 1)) for x in (scales, offsets))
    return runs, scales, offsets


@composite(name="dequantize")
def _weights(codes: Value, scales: Value, offsets: Value | None, dtype: dtypes.dtype) -> Value:
    if offsets is None:
        return (codes.to(dtypes.float32) * scales.unsqueeze(1)).to(dtype)
    runs, scales, offsets = (x.unsqueeze(3) for x in _groups(codes, scales, offsets))
    shifts = (4 * ir.iota((2, 1), 0)).to(dtypes.int32)
    weights = (ir.shift_right(runs, shifts) & 15).to(dtypes.float32) * scales + offsets
    return weights.to(dtype).reshape((codes.shape[0], 2 * codes.shape[1]))


def _times_one_row(x: Value, codes: Value, scales: Value, offsets: Value) -> Value:
    """Each byte is read once, and needs no shift: low * a + high * b = low * (a - b / 16) + byte * b / 16."""
    runs, scales, _ = _groups(codes, scales, offsets)
    x = x.reshape((*runs.shape[1:3], 2, HALF_RUN))
    by_byte = x.select(2, 1) / 16
    by_low, by_byte, totals = (
        store(own, True) for own in (x.select(2, 0) - by_byte, by_byte, x.sum((1, 2, 3)))
    )
    sums = (runs & 15).to(x.dtype) * by_low + runs.to(x.dtype) * by_byte
    return (sums * scales).sum((1, 2, 3)) + (offsets.to(x.dtype) * totals).sum(1)


@composite
def quantized_linear(
    input: Value, codes: Value, scales: Value, offsets: Value | None, bias: Value | None
) -> Value:
    # A model has few shapes of weight, and their kernels gain from knowing them.
    outputs, features = int(codes.shape[0]), int(codes.shape[1]) * (1 if offsets is None else 2)
    int(scales.shape[-1])
    if not input.ndim or input.shape[-1] != features or not input.dtype.is_floating_point:
        raise RuntimeError(f"expected floats with {features} features, not {input.dtype} {list(input.shape)}")
    if offsets is None:
        result = ir.matmul(input, codes.to(input.dtype).mT, rounded=False) * scales
    elif input.numel() == features:
        result = _times_one_row(input.widened(), codes, scales, offsets).reshape((*input.shape[:-1], outputs))
    else:
        result = ir.matmul(input, _weights(codes, scales, offsets, input.dtype).mT, rounded=False)
    return (result if bias is None else result + bias).to(input.dtype)


def _in_eight_bits(weight: Tensor) -> tuple[Tensor, Tensor, None]:
    scales = weight.abs().amax(1) / 127
    return (weight / scales[:, None]).nan_to_num().round().to(braze.int8), scales, None


def _in_four_bits(weight: Tensor, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
    groups = weight.unflatten(1, (-1, group_size))
    low, high = groups.aminmax(dim=2, keepdim=True)
    shares = weight.new_tensor(CLIPPINGS).view(-1, 1, 1, 1)
    scales, offsets = (high - low) * shares / 15, (low + (high - low) * (1 - shares) / 2).half()

    def coded(scales: Tensor, offsets: Tensor) -> Tensor:
        return ((groups - offsets) / scales).nan_to_num().round().clamp(0, 15)

    best = (coded(scales, offsets) * scales + offsets - groups).square().sum(3, keepdim=True).argmin(0, True)
    scales, offsets = scales.gather(0, best)[0], offsets.gather(0, best)[0]
    first, second = coded(scales, offsets).to(braze.uint8).view(len(weight), -1, 2, HALF_RUN).unbind(2)
    return (first | second << 4).flatten(1), scales[..., 0].clone(), offsets[..., 0].clone()


class QuantizedLinear(Module):
    """A linear layer with narrow weights, which do not train. Its input and its bias get gradients.

    In 8 bits a weight is `codes * scales`, with a scale for each output. In 4 it is
    `codes * scales + offsets`, with both for each group of inputs.
    """

    def __init__(self, layer: Linear, bits: int = 8, group_size: int = RUN) -> None:
        super().__init__()
        self.in_features, self.out_features, self.bits = layer.in_features, layer.out_features, bits
        weight = layer.weight.detach().float()
        parts = _in_eight_bits(weight) if bits == 8 else _in_four_bits(weight, group_size)
        if not weight.is_meta and not all(x.isfinite().all() for x in parts[1:] if x is not None):
            raise ValueError("quantize: a weight is not finite, or too large for a group's float16 offset")
        braze.realize(*[x for x in parts if x is not None])
        for name, part in zip(("codes", "scales", "offsets"), parts):
            self.register_buffer(name, part)
        self.register_parameter("bias", layer.bias)
        self.register_buffer("_like", layer.weight.new_empty(0), persistent=False)  # It follows `to(dtype)`.
        self.train(layer.training)

    @property
    def weight(self) -> Tensor:
        """The widened weights, which are computed only if they are used."""
        return _weights(self.codes, self.scales, self.offsets, self._like.dtype)

    def forward(self, input: Tensor) -> Tensor:
        return quantized_linear(input, self.codes, self.scales, self.offsets, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bits={self.bits}"


def quantize(model: Model, bits: int = 8, *, group_size: int = RUN, skip: Collection[str] = ()) -> Model:
    """Swap a model's linear layers for narrow ones, in place, and return it.

    `skip` names layers to leave, as `named_modules` does. In 4 bits, a layer whose inputs are not a whole
    number of groups takes 8.
    """
    if bits not in (4, 8) or group_size <= 0 or group_size % RUN:
        raise ValueError(
            f"quantize: bits is 4 or 8 and group_size a multiple of {RUN}, not {bits} and {group_size}"
        )
    # A subclass with a `forward` of its own may do anything with its weight.
    names = [
        name
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, Linear) and type(layer).forward is Linear.forward
    ]
    if unknown := set(skip) - set(names):
        raise ValueError(f"quantize: the model has no linear layer named {min(unknown)!r}")
    if not names:
        raise ValueError("quantize: the model has no linear layers")
    swapped: dict[Module, QuantizedLinear] = weakref.WeakKeyDictionary()  # type: ignore[assignment]
    for name in names:
        if name not in skip:
            layer: Linear = model.get_submodule(name)  # type: ignore[assignment]
            if layer not in swapped:
                swapped[layer] = QuantizedLinear(
                    layer, 8 if layer.in_features % group_size else bits, group_size
                )
            if not name:
                return swapped[layer]  # type: ignore[return-value]
            model.set_submodule(name, swapped[layer])
    return model
