"""Cut Fourier transforms into those that the backend can do. Needs a simplified graph.

A backend with routines has one for lengths with small factors that fit its cache. Any other multiplies by the
transform's matrix. Longer signals are split by Cooley and Tukey's method, and a length with a large prime
factor becomes a convolution, by Bluestein's.
"""

from __future__ import annotations

import math

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.complex_functions import Parts, bilinear, mul, of_real
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.passes.simplify import simplify
from braze.ir.primitives.complex_numbers import interleave
from braze.ir.primitives.markers import store
from braze.ir.primitives.routines import LARGEST_RADIX, TRANSFORM, prime_factors, transformed
from braze.ir.value import Value

LONGEST_IN_ROUTINE, LONGEST_IN_PRODUCT = 4096, 64
# The routine runs a vector of signals at once. With fewer, a signal past this length is cut into many.
FEW_SIGNALS, LONGEST_ALONE = 6, 1024


def expand_fourier(graph: Graph, hardware: Hardware) -> Graph:
    nodes = [node for node in graph.nodes if node.primitive is TRANSFORM]
    for node in nodes:
        options = {name: node.attributes[name] for name in ("length", "form", "inverse", "scale")}
        (pick,) = graph.users(node)
        graph.replace(pick, _expanded(node.operands[0], hardware.has_routines, **options))
    return simplify(graph) if nodes else graph


def _fits_routine(x: Value, length: int) -> bool:
    alone = length > LONGEST_ALONE and x.shape[0] * x.shape[2] < FEW_SIGNALS
    return length <= LONGEST_IN_ROUTINE and not alone and max(prime_factors(length)) <= LARGEST_RADIX


def _in_routine(x: Value, length: int, form: str, inverse: bool, scale: float) -> Value:
    """Its vectors run along the inner dimension only for complex signals, and if there is enough of it."""
    outer, terms, inner, *parts = x.shape
    if inner == 1 or (form == "complex" and inner >= FEW_SIGNALS):
        return transformed(x, length, form, inverse, scale)
    rows = transformed(
        x.transpose(1, 2).reshape((outer * inner, terms, 1, *parts)), length, form, inverse, scale
    )
    return rows.reshape((outer, inner, rows.shape[1], *rows.shape[3:])).transpose(1, 2)


def _unpaired(x: Value) -> Parts:
    return Parts(x.select(-1, 0), x.select(-1, 1))


def _expanded(x: Value, routines: bool, length: int, form: str, inverse: bool, scale: float) -> Value:
    # The routine takes a real signal as a complex one of half the length.
    halves = form != "complex"
    if routines and not (halves and length % 2) and _fits_routine(x, length >> halves):
        return _in_routine(x, length, form, inverse, scale)
    z = of_real(x) if form == "from_real" else _unpaired(x)
    if form == "to_real":
        term = ir.iota((x.shape[0], length, x.shape[2]), 1)
        real, imag = z.map(lambda part: ir.gather_along(part, 1, ir.minimum(term, length - term)))
        unpaired = ir.eq(term, 0) | ir.eq(2 * term, length)
        z = Parts(real, ir.where(unpaired, 0, ir.where(2 * term > length, -imag, imag)))
    z = _transform(z, routines, inverse).map(lambda part: part * scale)
    if form == "from_real":
        z = z.map(lambda part: part.narrow(1, 0, length // 2 + 1))
    return z.real if form == "to_real" else interleave(*z)


def _roots(turns: Value, count: int, inverse: bool, dtype: dtypes.dtype) -> Parts:
    """Return exp(-2 pi i turns / count), or its conjugate. The angles are reduced exactly."""
    turns = ir.fmod(turns, count)
    quarter = ir.quotient(8 * turns + count, 2 * count)
    angle = ((4 * turns - quarter * count).to(dtypes.float64) * (math.pi / 2 / count)).to(dtype)
    cosine, sine, odd = ir.cos(angle), ir.sin(angle), ir.eq(quarter & 1, 1)
    real, imag = ir.where(odd, -sine, cosine), ir.where(odd, cosine, sine)
    flipped = ir.eq(quarter & 2, 2)
    return Parts(ir.where(flipped, -real, real), ir.where(flipped ^ inverse, imag, -imag))


def _tabulated(z: Parts, worthwhile: bool = True) -> Parts:
    return z.map(lambda part: store(part, True)) if worthwhile else z


def _transform(z: Parts, routines: bool, inverse: bool) -> Parts:
    (outer, _, inner), length, dtype = z.real.shape, int(z.real.shape[1]), z.real.dtype
    if length == 1:
        return z
    if routines and _fits_routine(z.real, length):
        return _unpaired(_in_routine(interleave(*z), length, "complex", inverse, 1.0))
    if not routines and length <= LONGEST_IN_PRODUCT:
        matrix = _tabulated(_roots(ir.mul(*ir.coordinates((length, length))), length, inverse, dtype))
        return bilinear(ir.matmul, z.map(lambda part: part.mT), matrix).map(lambda part: part.mT)
    if max(prime_factors(length)) > (LARGEST_RADIX if routines else LONGEST_IN_PRODUCT):
        return _convolved(z, length, routines, inverse)
    first = max(x for x in range(1, math.isqrt(length) + 1) if length % x == 0)
    second = length // first
    z = _transform(z.map(lambda part: part.reshape((outer, first, second * inner))), routines, inverse)
    twiddles = _roots(ir.mul(*ir.coordinates((first, second, 1))[:2]), length, inverse, dtype)
    z = mul(
        z.map(lambda part: part.reshape((outer, first, second, inner))),
        _tabulated(twiddles, outer * inner != 1),
    )
    z = _transform(z.map(lambda part: part.reshape((outer * first, second, inner))), routines, inverse)
    return z.map(
        lambda x: x.reshape((outer, first, second, inner)).transpose(1, 2).reshape((outer, length, inner))
    )


def _convolved(z: Parts, length: int, routines: bool, inverse: bool) -> Parts:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two chirps."""
    least, dtype = 2 * length - 1, z.real.dtype
    padded = min(factor << (-(-least // factor) - 1).bit_length() for factor in (1, 3, 5))
    term, wrapped = ir.iota((1, length, 1), 1), ir.iota((1, padded, 1), 1)
    chirp, distance = (
        _tabulated(_roots(term * term, 2 * length, inverse, dtype)),
        ir.minimum(wrapped, padded - wrapped),
    )
    kernel = _roots(distance * distance, 2 * length, not inverse, dtype)
    kernel = _transform(kernel.map(lambda x: ir.where(distance < length, x / padded, 0)), routines, False)
    z = mul(z, chirp).map(lambda part: ir.pad(part, [(0, 0), (0, padded - length), (0, 0)]))
    z = _transform(mul(_transform(z, routines, False), kernel), routines, True)
    return mul(z.map(lambda part: part.narrow(1, 0, length)), chirp)
