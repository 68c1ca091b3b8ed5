"""Primitives that are algorithms, not loop nests: ordering, compacting, Fourier transforms, factorizing.

Each works on whole row-major buffers, a batch of rows or matrices at a time. All that is elementwise is left
to the kernels around it, so that a backend supplies only the algorithm. One that lacks it runs the reference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from braze.ir import dtypes
from braze.ir.primitives.complex_numbers import fourier_reference
from braze.ir.primitives.elementwise import bitcast, ne, shift_right, where
from braze.ir.primitives.markers import ResultType, detach, several
from braze.ir.symbolic import Index, product
from braze.ir.value import Kind, Primitive, Value

# Positions within a row are kept in 32 bits.
LONGEST_ROW = (1 << 31) - 1
# Larger matrices are better served by LAPACK's blocked algorithms.
LARGEST_MATRIX = 64
# The work of a Fourier transform's butterfly grows as the square of a prime radix.
LARGEST_RADIX = 31


def _routine(reference: Callable[..., Sequence[Any]]) -> Primitive:
    """`reference` takes the results' shapes, the operands and then the attributes."""

    def run(node: Value, *arrays: Any) -> Sequence[Any]:
        options = {x: y for x, y in node.attributes.items() if x not in ("name", "results")}
        return reference([shape for shape, _ in node.attributes["results"]], *arrays, **options)

    return Primitive(reference.__name__.lower(), Kind.ROUTINE, run)


def _applied(
    primitive: Primitive, operands: list[Value], results: list[ResultType], **options: Any
) -> list[Value]:
    return several(primitive, operands, results, name=primitive.name, **options)


@_routine
def ORDER(shapes: Any, keys: Any) -> list[Any]:
    return [np.argsort(keys, kind="stable")[:, : shapes[0][1]]]


@_routine
def RANKED(shapes: Any, keys: Any, ranks: Any) -> list[Any]:
    return [np.take_along_axis(np.argsort(keys, kind="stable"), ranks, 1)]


@_routine
def COMPACT(shapes: Any, mask: Any) -> list[Any]:
    found, (room,) = np.flatnonzero(mask), shapes[0]
    return [np.pad(found[:room], (0, max(room - len(found), 0))), np.int64(len(found))]


def sort_keys(x: Value, descending: bool = False) -> Value:
    """Return integers in the same order as the elements. NaN is the largest, and the zeros are equal."""
    if x.dtype.is_complex or x.dtype is dtypes.uint64:
        raise RuntimeError(f"tensors of {x.dtype} cannot be ordered")
    x = detach(x).widened()
    integer = dtypes.int64 if x.dtype.itemsize == 8 else dtypes.int32
    if x.dtype.is_floating_point:
        bits, highest = bitcast(x, integer), int(integer.highest)
        sign = shift_right(bits, 8 * integer.itemsize - 1)
        x = where(ne(x, x), highest, ((bits & highest) ^ sign) - sign)
    return ~x.to(integer) if descending else x.to(integer)


def _as_rows(x: Value, dim: int) -> Value:
    x = x.movedim(dim, -1)
    if x.shape[-1] > LONGEST_ROW:
        raise NotImplementedError(f"cannot order more than {LONGEST_ROW} elements along one dimension")
    return x.reshape((product(x.shape[:-1]), x.shape[-1]))


def _from_rows(rows: Value, like: Value, dim: int) -> Value:
    return rows.reshape((*like.movedim(dim, -1).shape[:-1], rows.shape[-1])).movedim(-1, dim)


def order(x: Value, dim: int, descending: bool = False, count: Index | None = None) -> Value:
    """Return the positions along `dim` of the first `count` elements, or all, in a stable sort."""
    keys = _as_rows(sort_keys(x, descending), dim)
    shape = (keys.shape[0], keys.shape[1] if count is None else count)
    return _from_rows(_applied(ORDER, [keys], [(shape, dtypes.int64)])[0], x, dim)


def ranked(x: Value, dim: int, ranks: Value) -> Value:
    """Return the position that a stable sort would move to each rank. `ranks` has size 1 along `dim`."""
    keys, wanted = _as_rows(sort_keys(x), dim), _as_rows(ranks, dim)
    return _from_rows(_applied(RANKED, [keys, wanted], [(wanted.shape, dtypes.int64)])[0], x, dim)


def compact(mask: Value, room: Index) -> list[Value]:
    """Return the first `room` flat positions where a mask is true, and then zeros; and their whole count."""
    return _applied(COMPACT, [mask.reshape((mask.numel(),))], [((room,), dtypes.int64), ((), dtypes.int64)])


@_routine
def TRANSFORM(shapes: Any, x: Any, form: str, **options: Any) -> list[Any]:
    result = fourier_reference(
        x if form == "from_real" else x[..., 0] + 1j * x[..., 1], 1, form=form, **options
    )
    return [(result if form == "to_real" else np.stack([result.real, result.imag], -1)).astype(x.dtype)]


def prime_factors(number: int) -> list[int]:
    """Return them from the smallest, after a first 1."""
    factors, candidate = [1], 2
    while candidate * candidate <= number:
        if number % candidate:
            candidate += 1
        else:
            factors.append(candidate)
            number //= candidate
    return factors + [number] * (number > 1)


def transformed(lines: Value, length: int, form: str, inverse: bool, scale: float) -> Value:
    """`fourier` along the middle of three dimensions. A complex side has a fourth, for its parts."""
    outer, _, inner = lines.shape[:3]
    shape = (outer, length // 2 + 1 if form == "from_real" else length, inner) + (2,) * (form != "to_real")
    options = {"length": length, "form": form, "inverse": inverse, "scale": scale}
    return _applied(TRANSFORM, [lines], [(shape, lines.dtype)], **options)[0]


def _slid(image: Any, tap: Sequence[int], counts: Sequence[int], stride: Any, dilation: Any) -> Any:
    spans = zip(tap, dilation, stride, counts)
    return image[:, *(slice(t * gap, t * gap + count * step, step) for t, gap, step, count in spans)].astype(
        float
    )


@_routine
def DEPTHWISE(shapes: Any, image: Any, weight: Any, **steps: Any) -> list[Any]:
    terms = (_slid(image, tap, shapes[0][1:3], **steps) * weight[tap] for tap in np.ndindex(weight.shape[:2]))
    return [np.asarray(sum(terms), image.dtype)]


@_routine
def DEPTHWISE_PLANES(shapes: Any, image: Any, weight: Any, before: Any, **steps: Any) -> list[Any]:
    padded = np.pad(image, [(0, 0), (0, 0), *((own, own) for own in before)])
    pixels, taps = np.moveaxis(padded, 1, -1), np.moveaxis(weight, 0, -1)
    terms = (_slid(pixels, tap, shapes[0][2:], **steps) * taps[tap] for tap in np.ndindex(weight.shape[1:]))
    return [np.moveaxis(np.asarray(sum(terms), image.dtype), -1, 1)]


@_routine
def DEPTHWISE_WEIGHT(shapes: Any, image: Any, response: Any, **steps: Any) -> list[Any]:
    taps = [
        (_slid(image, tap, response.shape[1:3], **steps) * response).sum((0, 1, 2))
        for tap in np.ndindex(*shapes[0][:2])
    ]
    return [np.reshape(taps, shapes[0]).astype(image.dtype)]


def depthwise(
    primitive: Primitive, image: Value, other: Value, shape: Sequence[Index], windows: Any, **options: Any
) -> Value:
    """Convolve each channel alone, or find the weights' gradient.

    The image is padded and its channels lie last, except in planes, which have `before` zeros on each side.
    """
    options |= {"stride": windows.stride, "dilation": windows.dilation}
    return _applied(primitive, [image, other], [(shape, image.dtype)], **options)[0]


# The matrices' routines give their floats as bits. As integers those have no derivative of their own, so that
# gradients of every order follow the rule that the caller attaches.
def _bits(array: Any) -> Any:
    return array.view(f"i{array.itemsize}")


@_routine
def LU_FACTOR(shapes: Any, matrices: Any) -> list[Any]:
    a, every = np.array(matrices), np.arange(len(matrices))
    pivots, info = np.zeros(shapes[1], np.int32), np.zeros(len(a), np.int32)
    for k in range(pivots.shape[1]):
        chosen = k + np.nan_to_num(np.abs(a[:, k:, k]), nan=-1, posinf=np.inf).argmax(1)
        chosen = np.where(np.isnan(a[:, k, k]), k, chosen)
        a[every, k], a[every, chosen], pivots[:, k] = a[every, chosen], a[every, k], chosen + 1
        singular = a[:, k, k] == 0
        info[singular & (info == 0)] = k + 1
        a[:, k + 1 :, k] /= np.where(singular, 1, a[:, k, k])[:, None]
        a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, k, None, k + 1 :]
    return [_bits(a), pivots, info]


@_routine
def CHOLESKY(shapes: Any, matrices: Any) -> list[Any]:
    a, info = np.tril(matrices), np.zeros(len(matrices), np.int32)
    for k in range(a.shape[1]):
        column = a[:, k:, k] - (a[:, k:, :k] * a[:, k, None, :k]).sum(2)
        failing = ~(column[:, 0] > 0) & (info == 0)
        info[failing], a[failing, k, k] = k + 1, column[failing, 0]
        root = np.sqrt(column[:, :1])
        a[info == 0, k:, k] = np.concatenate([root, column[:, 1:] / root], 1)[info == 0]
    return [_bits(a), info]


@_routine
def SUBSTITUTE(shapes: Any, a: Any, b: Any, upper: bool, unit: bool) -> list[Any]:
    x, size = np.array(b), a.shape[1]
    for k in reversed(range(size)) if upper else range(size):
        known = slice(k + 1, size) if upper else slice(k)
        x[:, k] -= (a[:, k, known, None] * x[:, known]).sum(1)
        x[:, k] /= 1 if unit else a[:, k, k, None]
    return [_bits(x)]


@_routine
def SWAP_ROWS(shapes: Any, swaps: Any) -> list[Any]:
    rows, every = np.array(np.broadcast_to(np.arange(shapes[0][1]), shapes[0])), np.arange(len(swaps))
    for row, other in enumerate(swaps.T):
        rows[every, row], rows[every, other] = rows[every, other], rows[every, row]
    return [rows]


def is_small(*matrices: Value) -> bool:
    real = not any(x.dtype.is_complex for x in matrices)
    return real and all(0 < size <= LARGEST_MATRIX for x in matrices for size in x.shape[-2:])


def on_matrices(
    primitive: Primitive, operands: Sequence[Value], results: Sequence[ResultType], **options: bool
) -> list[Value]:
    """Apply a routine to batches of equal shape. `results` are those of one matrix."""
    batch = operands[0].shape[:-2]
    count, carriers = product(batch), [dtypes.int64 if x.itemsize == 8 else dtypes.int32 for _, x in results]
    flat = [x.reshape((count, *x.shape[-2:])) for x in operands]
    types: list[ResultType] = [((count, *shape), own) for (shape, _), own in zip(results, carriers)]
    bits = _applied(primitive, flat, types, **options)
    return [bitcast(x, dtype).reshape((*batch, *shape)) for x, (shape, dtype) in zip(bits, results)]


def swapped_rows(swaps: Value, rows: Index) -> Value:
    """Return the order of `rows` rows after each in turn has changed places with the one that it names."""
    flat = swaps.reshape((product(swaps.shape[:-1]), swaps.shape[-1]))
    (result,) = _applied(SWAP_ROWS, [flat], [((flat.shape[0], rows), dtypes.int64)])
    return result.reshape((*swaps.shape[:-1], rows))
