"""The kernel that follows each check on a GPU. See `runtime/cuda/flights.py`."""

from braze.backends.triton.writer import HEADER, TritonSource
from braze.ir.primitives.markers import PASSED

_TEXT = f"""{HEADER}

@triton.jit
def kernel(outcome, status, mirror, ticket):
    if tl.load(status) == 0:
        offender = tl.load(outcome)
        if offender == tl.full([], {PASSED}, tl.int64):
            tl.store(mirror, ticket)
        else:
            tl.store(status, ticket)
            tl.store(mirror + 1, ticket)
            tl.store(mirror + 2, offender)
"""
_SIGNATURE = (("outcome", "*i64"), ("status", "*i64"), ("mirror", "*i64"), ("ticket", "i64"))
VERDICT = TritonSource(_TEXT, _SIGNATURE, aligned=(), warps=1, stages=1, registers=None)
