"""A tensor's simple properties, and the answers for the kinds of tensor that braze does not have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from braze.core.recording.registry import attach, attribute, described, export, method, publish
from braze.core.tensor import constants
from braze.core.tensor.tensors import Tensor
from braze.storage import TypedStorage


def _refusal(name: str, kind: str) -> Callable[..., Any]:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(f"{name}: braze does not support {kind} tensors")

    return described(f"Raise NotImplementedError: braze has no {kind} tensors.")(refuse)


_REFUSED = {
    "complex32": "chalf",
    "block-sparse": "sparse_bsr_tensor sparse_bsc_tensor to_sparse_bsr to_sparse_bsc",
    "quantised": "quantize_per_tensor quantize_per_channel",
}
for _kind, _names in _REFUSED.items():
    for _name in _names.split():
        publish(_name, function=_name not in constants.CONSTANTS)(_refusal(_name, _kind))


@publish()
def is_inference(input: Tensor) -> bool:
    """Return False: braze has no such tensors."""
    return False


@publish()
def is_floating_point(input: Tensor) -> bool:
    """Say whether the dtype is a floating type."""
    return input._layout.dtype.is_floating_point


@publish()
def is_signed(input: Tensor) -> bool:
    """Say whether the dtype has negative numbers."""
    return input.dtype.is_signed


@publish()
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Say whether two tensors have one shape."""
    return input.shape == other.shape


@publish()
def get_device(input: Tensor) -> int:
    """Return the index of the tensor's GPU, or -1."""
    return (input.device.index or 0) if input.is_cuda else -1


@publish("numel", "nelement", method=False)
def numel(input: Tensor) -> int:
    """Count the elements."""
    return input.numel()


@method
def element_size(self: Tensor) -> int:
    """Return the bytes of one element."""
    return self.dtype.itemsize


@method
def __rdiv__(self: Tensor, other: Any) -> Tensor:
    return other / self


@attribute
def nbytes(self: Tensor) -> int:
    """The bytes of all elements."""
    return self._layout.type.nbytes


@attribute
def is_cpu(self: Tensor) -> bool:
    """Whether the elements are in host memory."""
    return self._layout.device == "cpu"


@attribute
def is_cuda(self: Tensor) -> bool:
    """Whether the elements are on a GPU."""
    return self._layout.device.startswith("cuda")


@attribute
def is_meta(self: Tensor) -> bool:
    """Whether the tensor has a shape and a dtype, but no elements."""
    return self._layout.device == "meta"


@publish(method=False)
def detach(input: Tensor) -> Tensor:
    """Return a tensor on the same storage, with no history."""
    return input.detach()


def is_storage(obj: Any) -> bool:
    """Say whether an object is a storage."""
    return isinstance(obj, TypedStorage)


def is_tensor(obj: Any) -> bool:
    """Say whether an object is a tensor."""
    return isinstance(obj, Tensor)


export(is_storage=is_storage, is_tensor=is_tensor)
attach(
    nelement=Tensor.numel, ndimension=Tensor.dim, itemsize=property(element_size), layout=constants.strided
)
attach(**{f"is_{kind}": False for kind in ("sparse", "sparse_csr", "quantized", "mps", "xpu", "nested")})
