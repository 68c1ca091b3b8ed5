"""Runs Triton source on host memory, mending what Triton's interpreter gets wrong or lacks."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from braze.backends.triton import compiler
from braze.backends.triton.writer import TritonSource
from braze.ir.primitives import elementwise

_original = dict(vars(interpreter.InterpreterBuilder))
_buffers: list[tuple[int, int]] = []  # Those of the running kernel.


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


def _compare_or_operate(self: Any, left: Any, right: Any, function: Any) -> Any:
    """Triton labels a comparison with its operands' type, which shows once a scalar one is broadcast."""
    result = _original["binary_op"](self, left, right, function)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result


def _checked(pointers: Any, mask: Any) -> Any:
    """Return the addresses that an access touches, which must lie in one of the kernel's buffers."""
    addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
    if addresses.size:
        begin, end = int(addresses.min()), int(addresses.max()) + pointers.get_element_ty().itemsize
        if not any(address <= begin and end <= address + size for address, size in _buffers):
            raise RuntimeError(f"a kernel reached outside its buffers, from {begin:#x} to {end:#x}")
    return addresses


def _load(self: Any, pointers: Any, mask: Any, *options: Any) -> Any:
    _checked(pointers, mask)
    return _original["create_masked_load"](self, pointers, mask, *options)


def _store(self: Any, pointers: Any, value: Any, mask: Any, *options: Any) -> Any:
    _checked(pointers, mask)
    return _original["create_masked_store"](self, pointers, value, mask, *options)


def _atomic(self: Any, operation: Any, pointers: Any, value: Any, mask: Any, *options: Any) -> Any:
    addresses = _checked(pointers, mask)
    if value.dtype.scalar != tl.bfloat16:
        return _original["create_atomic_rmw"](self, operation, pointers, value, mask, *options)
    # Kernels only ever add, and never use the old value.
    for address, addend in zip(addresses.tolist(), value.data[mask.data].view(ml_dtypes.bfloat16)):
        np.frombuffer(memoryview(ctypes.c_uint16.from_address(address)), ml_dtypes.bfloat16)[:] += addend
    return value


def _combine(self: Any, first: Any, second: Any, element: Any) -> Any:
    return self.combine_fn.fn(_tensor(first, element), _tensor(second, element)).handle.data


def _scan(self: Any, operands: Sequence[Any]) -> list[Any]:
    """Scan in log(n) whole-tile steps; Triton's own goes an element at a time."""
    (operand,) = operands
    data, distance = np.moveaxis(operand.handle.data, self.axis, 0).copy(), 1
    while distance < len(data):
        data[distance:] = _combine(self, np.roll(data, distance, 0), data, operand.dtype)[distance:]
        distance *= 2
    return [_tensor(np.moveaxis(data, 0, self.axis), operand.dtype)]


def _reduce(self: Any, operands: Sequence[Any]) -> list[Any]:
    (operand,) = operands
    data = operand.handle.data
    while data.shape[self.axis] > 1:
        first, second = np.split(data, 2, self.axis)
        data = _combine(self, first, second, operand.dtype)
    return [_tensor(data if self.keep_dims else data.squeeze(self.axis), operand.dtype)]


def _call(function: Any, *arguments: Any, **options: Any) -> Any:
    return _rewritten(function.fn)(*arguments, **options)


@functools.lru_cache(256)
def _rewritten(function: Any) -> Any:
    return interpreter.InterpretedFunction(function).rewrite()


@functools.cache
def _replacements() -> list[tuple[Any, str, Any]]:
    """Return each attribute that interpreting replaces, with its new value. Finding them is slow."""
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    found = [(owner, name, vars(owner)[name]) for owner, name, _ in scope._changes]
    scope.restore()
    builder = interpreter.InterpreterBuilder
    unchecked = dataclasses.replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    return [
        *found,
        (tl.tensor, "__index__", lambda self: self.handle.data.item()),  # NumPy 2.4 needs this.
        (triton.JITFunction, "__call__", _call),
        (interpreter.interpreter_builder, "options", unchecked),
        (interpreter.ReduceOps, "generic_reduce", _reduce),
        (interpreter.ScanOps, "generic_scan", _scan),
        (builder, "cast_impl", _cast),
        (builder, "create_dot", _dot),
        (builder, "binary_op", _compare_or_operate),
        (builder, "create_masked_load", _load),
        (builder, "create_masked_store", _store),
        (builder, "create_atomic_rmw", _atomic),
    ]


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    with compiler.lock, np.errstate(all="ignore"):
        scope = interpreter._LangPatchScope()
        try:
            for replacement in _replacements():
                scope.set_attr(*replacement)
            yield
        finally:
            scope.restore()


@functools.lru_cache(1024)
def _function(text: str) -> Any:
    with compiler.lock:
        names = compiler.define(text)
    names["libdevice"] = _LIBDEVICE
    return _rewritten(names["kernel"].fn)


def _argument(word: int, type_name: str) -> Any:
    type = tl.str_to_ty(type_name, None)
    value = struct.unpack("d", struct.pack("q", word))[0] if type_name == "fp64" else word
    return tl.tensor(interpreter.TensorHandle(np.array([value], interpreter._get_np_dtype(type)), type), type)


def interpret(
    source: TritonSource, programs: int, words: Sequence[int], buffers: Sequence[tuple[int, int]]
) -> None:
    """Run a kernel whose arguments are 64-bit words. It may touch only `buffers`, each (address, size)."""
    function = _function(source.text)
    arguments = [_argument(word, name) for (_, name), word in zip(source.signature, words, strict=True)]
    with _interpreting():
        _buffers[:] = buffers
        interpreter.interpreter_builder.set_grid_dim(programs, 1, 1)
        for program in range(programs):
            interpreter.interpreter_builder.set_grid_idx(program, 0, 0)
            function(*arguments)
