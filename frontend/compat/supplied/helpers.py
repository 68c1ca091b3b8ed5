"""Small functions that libraries borrow from PyTorch's own modules."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import functools
import importlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import braze
from braze.core.tensor.modes import modes
from braze.core.tensor.nested import tensors_in
from braze.core.tensor.tensors import Tensor
from braze.ops import printing

default_pg_timeout = datetime.timedelta(minutes=30)


def _parse_to(*arguments: Any, memory_format: Any = None, **options: Any) -> tuple[Any, Any, bool, Any]:
    """Return the device, dtype, `non_blocking` and memory format that the arguments of `to` name."""
    device, dtype, flags = options.get("device"), options.get("dtype"), []
    for given in (*arguments, options.get("tensor")):
        if isinstance(given, Tensor):
            device, dtype = given.device, given.dtype
        elif isinstance(given, bool):
            flags.append(given)
        elif isinstance(given, (str, int, braze.device)):
            device = given
        elif given is not None:
            dtype = given
    if len(flags) > 1 or "copy" in options:
        raise RuntimeError(".to() does not accept copy argument")
    if unknown := options.keys() - {"device", "dtype", "tensor", "non_blocking"}:
        raise TypeError(f"to() got an unexpected keyword argument {unknown.pop()!r}")
    return (
        None if device is None else braze.device(device),
        None if dtype is None else braze.empty(0, dtype=dtype, device="meta").dtype,
        options.get("non_blocking", any(flags)),
        memory_format,
    )


def get_device_module(device: Any = None) -> Any:
    """Return `cuda`, `cpu` or the like. With no device, that of the accelerator if there is one."""
    kind = braze.device(
        device if device is not None else braze.accelerator.current_accelerator() or "cpu"
    ).type
    if kind not in ("cpu", "cuda", "mps", "mtia", "xpu"):
        raise RuntimeError(f"Device '{kind}' does not have a corresponding module")
    return importlib.import_module(f"braze.{kind}")


def _are_functorch_transforms_active() -> bool:
    """Under `grad` tensors are ordinary ones, so only `vmap` and forward mode count."""
    return bool(modes.levels)


def _get_accelerator() -> Any:
    return braze.accelerator.current_accelerator() or braze.device("cpu")


def is_autocast_cpu_enabled() -> bool:
    return braze.is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> Any:
    return braze.get_autocast_dtype("cpu")


def get_deterministic_debug_mode() -> int:
    return braze.are_deterministic_algorithms_enabled() * (
        2 - braze.is_deterministic_algorithms_warn_only_enabled()
    )


def _shape_as_tensor(x: Tensor) -> Tensor:
    return braze.tensor(x.shape, dtype=braze.int64)


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


class _DatasetKind:
    Map, Iterable = range(2)


def get_cpu_capability() -> str:
    from braze.backends.llvm.target import host_target

    target = host_target()
    return {64: "AVX512", 32: "AVX2"}.get(target.vector_bytes, "DEFAULT") if target.is_x86 else "DEFAULT"


def show() -> str:
    from braze.debug.info import info

    return info()


def parallel_info() -> str:
    return f"braze runs each kernel on {braze.get_num_threads()} threads of its own\n"


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """Return the GPUs that these tensors are on, and the state of each one's generator."""
    devices = [tensor.get_device() for tensor in tensors_in(args) if tensor.is_cuda]
    return devices, [braze.cuda.get_rng_state(device) for device in devices]


def set_device_states(devices: Iterable[int], states: Iterable[Tensor], *, device_type: Any = None) -> None:
    for device, state in zip(devices, states):
        braze.cuda.set_rng_state(state, device)


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def within(self: Any, *arguments: Any, **options: Any) -> Any:
        with braze.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *arguments, **options)

    return within


def _default_to_fused_or_foreach(*arguments: Any, **options: Any) -> tuple[bool, bool]:
    """Neither: a plain loop over the parameters fuses as well."""
    return False, False


def _get_value(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def _group_tensors_by_device_and_dtype(tensorlistlist: Sequence[Any], with_indices: bool = False) -> Any:
    places = collections.defaultdict(list)
    for place, tensor in enumerate(tensorlistlist[0]):
        places[tensor.device, tensor.dtype].append(place)
    return {
        key: ([[row[at] for at in chosen if row] for row in tensorlistlist], chosen if with_indices else [])
        for key, chosen in places.items()
    }


def _flatten_dense_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return braze.cat([tensor.reshape(-1) for tensor in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return tuple(part.view(tensor.shape) for part, tensor in zip(parts, tensors))


def _element_size(dtype: Any) -> Any:
    return dtype.itemsize


def _get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    parsed = braze.device("cuda" if device is None else device)
    if parsed.type == "cpu" and allow_cpu:
        return -1
    if parsed.type == "cpu" or (parsed.index is None and not optional):
        raise ValueError(f"Expected an accelerator with an index, but got: {device}")
    return braze.accelerator.current_device_index() if parsed.index is None else parsed.index


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def get_enum(reduction: str) -> int:
    if reduction not in (known := ("none", "mean", "sum")):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return known.index(reduction)


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    return tuple(item for item in reversed(t) for _ in range(n))


def _list_with_default(out_size: Any, defaults: Sequence[int]) -> Any:
    if isinstance(out_size, int):
        return out_size
    return [default if size is None else size for size, default in zip(out_size, defaults[-len(out_size) :])]


class _PrintOptions:
    def __getattr__(self, name: str) -> Any:
        return getattr(printing._options, name)


PRINT_OPTS = _PrintOptions()


@contextlib.contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    before = printing._options
    braze.set_printoptions(**options)
    try:
        yield
    finally:
        printing._options = before


def _rank_not_in_group(group: Any) -> bool:
    return bool(group == braze.distributed.GroupMember.NON_GROUP_MEMBER)


def DispatchKeySet(key: Any) -> frozenset[Any]:
    return frozenset([key])


def _tensor_str(self: Tensor, indent: int) -> str:
    return printing._elements(self, indent) if self.numel() else "[]"


def set_module(obj: Any, mod: str) -> None:
    obj.__module__ = mod


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return braze.empty(shape, dtype=dtype, device=device).normal_()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    kept = value.shape[: value.ndim - dim]
    return value.reshape(*kept, math.prod(value.shape[len(kept) :])).sum(-1) if dim else value


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    rows, columns = braze.tril_indices(mat.shape[-2], mat.shape[-1], diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    sizes = (n for n in itertools.count(1) if braze.tril_indices(n, n, diag).shape[1] >= vec.shape[-1])
    size = next(sizes)
    rows, columns = braze.tril_indices(size, size, diag, device=vec.device)
    if len(rows) != vec.shape[-1]:
        raise ValueError(f"{vec.shape[-1]} elements do not fill the lower triangle of any square matrix")
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., rows, columns] = vec
    return matrix


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Tensor:
    return (bmat @ bvec.unsqueeze(-1)).squeeze(-1)


def _batch_mahalanobis(bL: Tensor, bx: Tensor) -> Any:
    return braze.linalg.solve_triangular(bL, bx.unsqueeze(-1), upper=False).square().sum((-2, -1))


# How a distributed tensor would be laid out. Libraries write these in tables as they are imported.


class Placement:
    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicate(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self, reduce_op: str | None = None) -> bool:
        return isinstance(self, Partial) and reduce_op in (None, self.reduce_op)


@dataclasses.dataclass(frozen=True)
class Shard(Placement):
    dim: int


@dataclasses.dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclasses.dataclass(frozen=True)
class Partial(Placement):
    reduce_op: str = "sum"
