"""The tensor IR. The names here are what composites are written in."""

from braze.ir.primitives.elementwise import (
    abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, bitcast, bitwise_and, bitwise_not, bitwise_or,
    bitwise_xor, cast, ceil, copysign, cos, cosh, div, eq, erf, erfc, exp, exp2, expm1, floor, fmod, hypot, le,
    lgamma, log, log1p, log2, log10, lt, maximum, minimum, mul, ne, neg, nextafter, pow, quotient, result_type,
    round, shift_left, shift_right, sign, sin, sinh, sqrt, sub, tan, tanh, trunc, where,
)  # fmt: skip
from braze.ir.primitives.markers import (
    Complaint,
    check,
    checked_index,
    detach,
    host,
    with_gradient,
    with_gradients,
)
from braze.ir.primitives.movement import concat, gather, gather_along, pad, scatter, scatter_along, update
from braze.ir.primitives.reductions import matmul, reduce, scan
from braze.ir.primitives.sources import as_value, constant, coordinates, full, full_like, iota
from braze.ir.primitives.views import (
    broadcast, broadcast_shapes, expand, flip, infer_shape, inverse_order, narrow, permute, reshape, sum_to,
    wrap_dim, wrap_dims,
)  # fmt: skip
from braze.ir.symbolic import Index, Shape, product
from braze.ir.value import Dims, Operand, Value
