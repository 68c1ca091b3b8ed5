"""The arithmetic and the memory traffic of a step, against which its time can be judged."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from braze.ir.kernel import Form, HostStep, Kernel, Scalar, Storage, Store
from braze.ir.primitives.convolution import CONVOLVE, CONVOLVE_TRANSPOSED
from braze.ir.symbolic import Axis, Index, evaluate, product, varies
from braze.ir.value import Kind, Value, in_order


def _points(axes: Iterable[Axis], sizes: Mapping[str, int]) -> int | None:
    """Return None if an extent depends on another axis, as that of a split reduction's last part does."""
    total = 1
    for axis in axes:
        if varies(axis.extent):
            return None
        total *= evaluate(axis.extent, sizes)
    return total


def multiply_adds(node: Value) -> Index:
    if node.kind is Kind.MATMUL:
        return node.numel() * node.operands[0].shape[-1]
    if node.kind is Kind.CONVOLUTION:
        # Of the image, the weight and the response, one is the result and two are the operands.
        _, weight, response = (
            (*node.operands, node) if node.primitive is CONVOLVE
            else (node, *node.operands[::-1]) if node.primitive is CONVOLVE_TRANSPOSED
            else (node.operands[0], node, node.operands[1])
        )  # fmt: skip
        return response.numel() * product(weight.shape[1:])
    if "body" in node.attributes:
        each: Index = sum(map(multiply_adds, in_order(node.attributes["body"].outputs)))
        return each * node.attributes["results"][0][0][0]  # type: ignore[no-any-return]
    return 0


def product_flops(step: Kernel | HostStep, sizes: Mapping[str, int]) -> int:
    """Count two for each multiply-add of its matrix products, those that a mask lets it skip included."""
    if isinstance(step, HostStep) or step.form not in (Form.DOT, Form.ATTENTION):
        return 0
    dots = [scalar for scalar in step.scalars if scalar.op == "dot"]
    return sum(2 * (_points({*step.axes, *step.dependence[x], x.detail}, sizes) or 0) for x in dots)


def moved_bytes(step: Kernel | HostStep, sizes: Mapping[str, int]) -> int:
    """Count the least that it reads and writes: no element twice, and none that its loops do not reach."""
    if isinstance(step, HostStep):
        return sum(evaluate(storage.nbytes, sizes) for storage in step.reads + step.writes)
    sides: tuple[Iterable[Scalar | Store], ...] = (step.loads, step.stores)
    total = 0
    for accesses in sides:
        touched: dict[Storage, int] = {}
        for access in accesses:
            size, points = evaluate(access.storage.size, sizes), _points(step.axes_of(access.index), sizes)
            touched[access.storage] = min(size, touched.get(access.storage, 0) + (points or size))
        total += sum(count * storage.dtype.itemsize for storage, count in touched.items())
    return total
