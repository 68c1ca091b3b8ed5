"""What the linear algebra routines share: checks, small matrix helpers and the way to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from braze import ir
from braze.core.tensor.levels import every_sample
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value, dtypes
from braze.ir.primitives.markers import ResultType

SINGULAR = "The diagonal element {} is zero, so the matrix is singular."


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or an algorithm did not converge."""

    __module__ = "braze.linalg"


def check_matrices(*operands: Value | Tensor, square: bool = False) -> None:
    """Check that all are batches of matrices of one dtype that LAPACK takes, the first perhaps square."""
    first = operands[0]
    for x in operands:
        if x.ndim < 2:
            raise RuntimeError(f"expected a matrix or a batch of matrices, not shape {list(x.shape)}")
        if x.dtype is not first.dtype or x.dtype.to_real() not in (dtypes.float32, dtypes.float64):
            raise RuntimeError(f"expected one floating or complex type of 32 bits or more, not {x.dtype}")
    if square and first.shape[-1] != first.shape[-2]:
        raise RuntimeError(f"expected square matrices, not shape {list(first.shape)}")


def check_system(a: Value, b: Value, left: bool = True) -> None:
    check_matrices(a, b, square=True)
    if a.shape[-1] != b.shape[-2 if left else -1]:
        raise RuntimeError(f"shapes {list(a.shape)} and {list(b.shape)} do not make a linear system")


def check_pivots(packed: Value, pivots: Value) -> None:
    if pivots.dtype is not dtypes.int32 or pivots.shape != (*packed.shape[:-2], min(packed.shape[-2:])):
        raise RuntimeError(f"{pivots} are not the int32 pivots of factors of shape {list(packed.shape)}")


def raise_failures(name: str, info: Tensor, message: str) -> None:
    """Raise for the first matrix whose status is not zero. It is read now, so that a caller can catch it."""
    info = every_sample(info)
    for position, status in enumerate(info.reshape(-1).tolist() if info.any() else ()):
        if status:
            where = f"(Batch element {position}): " if info.ndim else ""
            raise LinAlgError(f"{name}: {where}{message.format(status)}")


def broadcast_batches(*operands: Value) -> list[Value]:
    batch = ir.broadcast_shapes(*(x.shape[:-2] for x in operands))
    return [x.expand(batch + x.shape[-2:]) for x in operands]


def _on_host(
    name: str,
    function: Callable[..., Sequence[Any]],
    operands: Sequence[Value],
    results: Sequence[ResultType],
) -> list[Value]:
    """Run a host step whose floats come back as their bits.

    The tape keeps a host step's results. As integers they have no derivative of their own, so gradients
    of every order follow the rule that the caller attaches.
    """
    types = [dtype for _, dtype in results]
    carriers = [dtypes.int64 if dtype.to_real().itemsize == 8 else dtypes.int32 for dtype in types]

    def run(*arrays: Any) -> list[Any]:
        parts = [np.asarray(part, dtype.numpy) for part, dtype in zip(function(*arrays), types)]
        parts = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in parts]
        return [part.view(carrier.numpy) for part, carrier in zip(parts, carriers)]

    shapes = [(*shape, *[2] * dtype.is_complex) for shape, dtype in results]
    bits = ir.host(name, run, operands, list(zip(shapes, carriers)))
    floats = [ir.bitcast(part, dtype.to_real()) for part, dtype in zip(bits, types)]
    return [ir.as_complex(x) if dtype.is_complex else x for x, dtype in zip(floats, types)]


def per_matrix(
    name: str,
    function: Callable[..., Sequence[Any]],
    operands: Sequence[Value],
    shapes: Callable[..., Sequence[Sequence[Index]]],
    types: Sequence[dtypes.dtype],
) -> list[Value]:
    """Run `function(lapack, *matrices)` on the host for each member of a batch.

    `shapes` maps the matrices' sizes to the results' shapes. Empty matrices give zeros.
    """

    def run(*arrays: Any) -> list[Any]:
        from scipy.linalg import get_lapack_funcs

        def lapack(routine: str) -> Any:
            return get_lapack_funcs(routine, arrays[:1])

        batch, sizes = arrays[0].shape[:-2], [size for array in arrays for size in array.shape[-2:]]
        results = [np.zeros((*batch, *shape), dtype.numpy) for shape, dtype in zip(shapes(*sizes), types)]
        for at in np.ndindex(batch) if all(sizes) else ():
            for result, part in zip(results, function(lapack, *(array[at] for array in arrays))):
                result[at] = part
        return results

    operands = broadcast_batches(*operands)
    cores = shapes(*(size for x in operands for size in x.shape[-2:]))
    return _on_host(
        name, run, operands, [((*operands[0].shape[:-2], *core), t) for core, t in zip(cores, types)]
    )


def batched(
    name: str, function: Callable[[Any], Sequence[Any]], x: Value, results: Sequence[ResultType]
) -> list[Value]:
    """Run a NumPy routine that takes whole batches. `results` are those of one matrix."""

    def run(array: Any) -> list[Any]:
        try:
            return list(function(array))
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"linalg.{name}: {error}; the input may hold non-finite values") from None

    return _on_host(name, run, [x], [((*x.shape[:-2], *shape), dtype) for shape, dtype in results])


def _offsets(x: Value) -> Value:
    return ir.iota(x.shape, -1) - ir.iota(x.shape, -2)


def lower_part(x: Value, strict: bool = False) -> Value:
    return ir.where(_offsets(x) <= -int(strict), x, 0)


def upper_part(x: Value, strict: bool = False) -> Value:
    return ir.where(_offsets(x) >= int(strict), x, 0)


def identity_like(x: Value) -> Value:
    return ir.eq(_offsets(x), 0).to(x.dtype)


def diagonal_of(x: Value) -> Value:
    at = ir.coordinates((*x.shape[:-2], min(x.shape[-2:])))
    return ir.gather(x, [*at, at[-1]])


def diagonal_matrix(line: Value) -> Value:
    square = line.unsqueeze(-1).expand((*line.shape, line.shape[-1]))
    return ir.where(ir.eq(_offsets(square), 0), square, 0)


def with_diagonal(x: Value, line: Value) -> Value:
    return ir.where(ir.eq(_offsets(x), 0), line.unsqueeze(-1), x)


def or_zeros(grad: Value | None, like: Value) -> Value:
    return ir.full_like(like, 0) if grad is None else grad
