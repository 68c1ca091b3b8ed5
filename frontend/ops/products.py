"""Matrix products."""

from __future__ import annotations

from braze import ir
from braze.composite import composite
from braze.ir import Value
from braze.ops.arithmetic import define_operator
from braze.registry import publish


@publish()
@composite(autocast="low")
def matmul(input: Value, other: Value) -> Value:
    return ir.matmul(input, other)


define_operator("matmul", matmul)
