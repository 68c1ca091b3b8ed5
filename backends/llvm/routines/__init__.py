"""The CPU's code for the IR's routines. Each is compiled once for an element type, and serves all sizes."""

from __future__ import annotations

from collections.abc import Callable

from braze.backends.interface import RoutineInterface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import Builder
from braze.backends.llvm.points import KernelCode, routine_function
from braze.backends.llvm.routines import depthwise, fourier, matrices, ordering, planes
from braze.backends.llvm.target import Target
from braze.ir.kernel import RoutineStep
from braze.ir.symbolic import Index

# Each defines a function of that name for one element type. It takes the step's buffers, the sizes of
# `_geometry`, a range of rows or matrices, and scratch memory.
DEFINITIONS: dict[str, Callable[[Builder, str, str], None]] = {
    "order": ordering.order,
    "ranked": ordering.ranked,
    "compact": ordering.compact,
    "lu_factor": matrices.lu_factor,
    "cholesky": matrices.cholesky,
    "substitute": matrices.substitute,
    "swap_rows": matrices.swap_rows,
}


def library(target: Target, routine: str) -> str:
    builder, (name, _, element) = Builder(target), routine.rpartition("_")
    (DEFINITIONS | fourier.DEFINITIONS)[name](builder, routine, element)
    return builder.text()


def _geometry(step: RoutineStep) -> tuple[list[Index], Index, Index, Index]:
    """Return the sizes that the function takes, its items, the work of each, and its scratch bytes."""
    node = step.node
    given, result = node.operands[0].shape, node.attributes["results"][0][0]
    match node.primitive.name:
        case "order" | "ranked":
            scratch = ordering.scratch_bytes(given[1], step.reads[0].dtype.itemsize)
            return [given[1], result[1]], given[0], 200 * given[1], scratch
        case "compact":
            return [given[0], result[0]], 1, given[0], 0
        case "swap_rows":
            return [given[1], result[1]], given[0], 100 * result[1], 0
        case "substitute":
            sizes = [*result[1:], int(node.attributes["upper"]), int(node.attributes["unit"])]
            return sizes, given[0], given[1] * given[1] * (100 + 4 * result[2]), 0
    return [*given[1:]], given[0], given[1] * given[2] * (100 + 4 * given[2]), 0


def routine_kernel(step: RoutineStep, target: Target) -> KernelCode:
    if step.node.primitive.name == "transform":
        return fourier.transform_kernel(step, target)
    if step.node.primitive.name == "depthwise_planes":
        return planes.planes_kernel(step, target)
    if step.node.primitive.name.startswith("depthwise"):
        return depthwise.depthwise_kernel(step, target)
    builder, (sizes, items, work, scratch) = Builder(target), _geometry(step)
    interface = RoutineInterface(step, sizes)
    routine = f"{step.node.primitive.name}_{operations.memory_type(step.reads[0].dtype)}"
    with routine_function(builder, step, interface, sizes) as (arrays, known, rest):
        builder.call(routine, "void", [*arrays, *known, *rest])
    return KernelCode(builder.text(), interface, items, work, scratch, (routine,))
