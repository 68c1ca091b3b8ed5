"""Which functions divide and write each form of kernel."""

from __future__ import annotations

from collections.abc import Callable

from braze.backends.triton import attention, loops, matmul
from braze.backends.triton.split_depth import split_depth
from braze.backends.triton.turn_attention import turn_attention
from braze.backends.triton.writer import Options, TritonCode
from braze.ir.kernel import Form, Kernel, Scalars

# Each returns the kernels that a GPU runs in place of one.
DIVIDERS: dict[Form, Callable[[Kernel, Scalars], list[Kernel]]] = {
    Form.DOT: split_depth,
    Form.ATTENTION: turn_attention,
}

# Each returns the ways to run a kernel, the likeliest first. Given several, a GPU times them.
EMITTERS: dict[Form, Callable[[Kernel, Options], list[TritonCode]]] = {
    Form.MAP: loops.map_kernel,
    Form.REDUCE: loops.folding_kernel,
    Form.SCAN: loops.folding_kernel,
    Form.SCATTER: loops.scatter_kernel,
    Form.DOT: matmul.matmul_kernels,
    Form.ATTENTION: attention.attention_kernels,
}
