"""Which function writes each form of kernel."""

from __future__ import annotations

from collections.abc import Callable

from braze.backends.triton import attention, loops, matmul
from braze.backends.triton.writer import Options, TritonCode
from braze.ir.kernel import Form, Kernel

# Each returns the ways to run a kernel, the likeliest first. Given several, a GPU times them.
EMITTERS: dict[Form, Callable[[Kernel, Options], list[TritonCode]]] = {
    Form.MAP: loops.map_kernel,
    Form.REDUCE: loops.folding_kernel,
    Form.SCAN: loops.folding_kernel,
    Form.SCATTER: loops.scatter_kernel,
    Form.DOT: matmul.matmul_kernels,
    Form.ATTENTION: attention.attention_kernels,
}
