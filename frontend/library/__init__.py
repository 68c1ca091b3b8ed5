"""Define operators in Python, with their kernels and gradients, and call them as `ops.NS.NAME`."""

from braze.library.checks import opcheck
from braze.library.custom import CustomOpDef, custom_op
from braze.library.registration import (
    Library, define, fallthrough_kernel, get_ctx, impl, impl_abstract, register_autocast, register_autograd,
    register_fake, register_kernel, register_vmap,
)  # fmt: skip
from braze.library.registration import _scoped_library as _scoped_library
from braze.library.schemas import infer_schema

__all__ = [
    "CustomOpDef", "Library", "custom_op", "define", "fallthrough_kernel", "get_ctx", "impl", "impl_abstract",
    "infer_schema", "opcheck", "register_autocast", "register_autograd", "register_fake", "register_kernel",
    "register_vmap",
]  # fmt: skip
