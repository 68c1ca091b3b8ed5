"""Runs Triton source on host memory, mending what Triton's interpreter gets wrong or lacks."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from braze.backends.triton import compiler
from braze.backends.triton.writer import TritonSource
from braze.ir.primitives import elementwise


def _tensor(data: Any, element: Any) -> Any:
    data = np.asarray(data).astype(interpreter._get_np_dtype(element))
    return tl.tensor(
        interpreter.TensorHandle(np.atleast_1d(data), element),
        tl.block_type(element, list(data.shape)) if data.ndim else element,
    )


def _library_function(primitive: elementwise.Elementwise) -> Callable[..., Any]:
    """Stand in for a libdevice function, which exists only as GPU code."""

    def function(*operands: Any) -> Any:
        assert primitive.reference is not None
        arrays = [x.handle.data.reshape([int(extent) for extent in x.shape]) for x in operands]
        return _tensor(primitive.reference(None, *arrays), operands[0].dtype)

    return function


_primitives = {name: x for name, x in vars(elementwise).items() if isinstance(x, elementwise.Elementwise)}
_LIBDEVICE = SimpleNamespace(
    **{
        "rint" if name == "round" else name: _library_function(primitive)
        for name, primitive in _primitives.items()
    }
)


def _numbers(handle: Any) -> Any:
    return (
        handle.data.view(ml_dtypes.bfloat16).astype(np.float32)
        if handle.dtype.scalar == tl.bfloat16
        else handle.data
    )


def _cast(self: Any, source: Any, target: Any) -> Any:
    if target.scalar == tl.bfloat16:
        return interpreter.TensorHandle(
            _numbers(source).astype(ml_dtypes.bfloat16).view(np.uint16), target.scalar
        )
    return interpreter.TensorHandle(_numbers(source).astype(interpreter._get_np_dtype(target)), target.scalar)


def _dot(self: Any, a: Any, b: Any, total: Any, *options: Any) -> Any:
    product = np.matmul(_numbers(a), _numbers(b), dtype=total.data.dtype)
    return interpreter.TensorHandle(product + total.data, total.dtype.scalar)


def _running(self: Any, operands: Sequence[Any]) -> Any:
    """Scan along the last axis in log(n) whole-tile steps; Triton's own goes an element at a time."""
    (operand,) = operands
    data, distance = operand.handle.data.copy(), 1
    while distance < data.shape[-1]:
        earlier = _tensor(np.roll(data, distance, -1), operand.dtype)
        merged = self.combine_fn.fn(earlier, _tensor(data, operand.dtype)).handle.data
        data[..., distance:], distance = merged[..., distance:], 2 * distance
    return data


def _scan(self: Any, operands: Sequence[Any]) -> list[Any]:
    return [_tensor(_running(self, operands), operands[0].dtype)]


def _reduce(self: Any, operands: Sequence[Any]) -> list[Any]:
    data = _running(self, operands)
    return [_tensor(data[..., -1:] if self.keep_dims else data[..., -1], operands[0].dtype)]


def _call(function: Any, *arguments: Any, **options: Any) -> Any:
    return _rewritten(function.fn)(*arguments, **options)


@functools.lru_cache(256)
def _rewritten(function: Any) -> Any:
    return interpreter.InterpretedFunction(function).rewrite()


@contextlib.contextmanager
def _mended() -> Iterator[None]:
    original = interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, scope: Any) -> None:
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())  # NumPy 2.4 needs this.

    with (
        compiler.lock,
        np.errstate(all="ignore"),
        patch.object(triton.JITFunction, "__call__", _call),
        patch.object(interpreter, "_patch_lang_tensor", patch_tensor),
        patch.multiple(interpreter.InterpreterBuilder, cast_impl=_cast, create_dot=_dot),
        patch.object(interpreter.ReduceOps, "generic_reduce", _reduce),
        patch.object(interpreter.ScanOps, "generic_scan", _scan),
    ):
        yield


@functools.lru_cache(1024)
def _function(text: str) -> Any:
    names = compiler.define(text)
    # Naming `tl.core` among the globals has the interpreter patch it too, and restore it.
    names.update(libdevice=_LIBDEVICE, _core=tl.core)
    return interpreter.InterpretedFunction(names["kernel"].fn)


def interpret(source: TritonSource, programs: int, words: Sequence[int]) -> None:
    """Run a kernel whose arguments are given as 64-bit words."""
    arguments = []
    for (_, name), word in zip(source.signature, words, strict=True):
        type = tl.str_to_ty(name, None)
        value = struct.unpack("d", struct.pack("q", word))[0] if name == "fp64" else word
        arguments.append(
            tl.tensor(
                interpreter.TensorHandle(np.array([value], interpreter._get_np_dtype(type)), type), type
            )
        )
    with _mended():
        _function(source.text)[(programs,)](*arguments)
