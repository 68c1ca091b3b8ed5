"""A tensor's simple properties, and the answers for the kinds of tensor that braze does not have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze import formats
from braze.registry import functions, publish
from braze.storage import TypedStorage
from braze.tensors import Tensor


def _refusal(name: str, kind: str) -> Callable[..., Any]:
    def refuse(*arguments: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{name}: braze does not support {kind} tensors")

    return refuse


_REFUSED = {
    "complex": "complex polar view_as_complex view_as_real cfloat cdouble chalf stft istft",
    "sparse": "sparse_coo_tensor sparse_csr_tensor sparse_csc_tensor spmm to_sparse to_sparse_csr",
    "quantised": "quantize_per_tensor quantize_per_channel",
}
for _kind, _names in _REFUSED.items():
    for _name in _names.split():
        publish(_name, function=_name not in formats.CONSTANTS)(_refusal(_name, _kind))

publish("conj", "conj_physical", "resolve_conj", "resolve_neg")(lambda input: input)
publish("is_complex", "is_conj", "is_neg", "is_inference")(lambda input: False)
publish("is_floating_point")(lambda input: input.dtype.is_floating_point)
publish("is_signed")(lambda input: input.dtype.is_signed)
publish("is_same_size")(lambda input, other: input.shape == other.shape)
publish("get_device")(lambda input: input.device.index if input.is_cuda else -1)
publish("numel", "nelement")(Tensor.numel)
# Host memory is never pinned.
publish("pin_memory", "to_dense", "conj_physical_", function=False)(lambda self: self)
publish("is_pinned", function=False)(lambda self: False)
_MEMBERS: dict[str, Any] = {
    "element_size": lambda self: self.dtype.itemsize,
    "ndimension": Tensor.dim,
    "__rdiv__": lambda self, other: other / self,
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self._layout.type.nbytes),
    "is_cpu": property(lambda self: self._layout.device == "cpu"),
    "is_cuda": property(lambda self: self._layout.device.startswith("cuda")),
    "is_meta": property(lambda self: self._layout.device == "meta"),
    "real": property(lambda self: self),
    "layout": formats.strided,
    **{f"is_{kind}": False for kind in ("sparse", "sparse_csr", "quantized", "mps", "xpu", "nested")},
}
for _name, _member in _MEMBERS.items():
    setattr(Tensor, _name, _member)
functions.update(
    detach=lambda input: input.detach(),
    is_storage=lambda obj: isinstance(obj, TypedStorage),
    is_tensor=lambda obj: isinstance(obj, Tensor),
    real=lambda input: input,
)
