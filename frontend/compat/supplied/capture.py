"""What `jit`, `fx` and their kin do in a program that is never captured."""

from __future__ import annotations

import builtins
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from braze.compat.supplied.futures import Future
from braze.nn.modules.module import Module


class ScriptModule(Module):
    """Older programs derive their layers from this. They run as any module does."""


class Attribute(NamedTuple):
    value: Any
    type: Any


class _Broadcasting:
    """`BroadcastingList2[int]` annotates a number that may also be given twice."""

    def __getitem__(self, kind: Any) -> Any:
        return kind | list[kind]


BroadcastingList = _Broadcasting()


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Test against an annotation, which for a container takes in its items."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if type(target_type) is tuple or origin in (typing.Union, types.UnionType):
        return any(isinstance(obj, choice) for choice in parts or target_type)
    if origin is None:
        return target_type is Any or builtins.isinstance(obj, target_type)
    if not parts:
        raise RuntimeError(f"jit.isinstance: {target_type} needs the type of its items")
    if not builtins.isinstance(obj, origin):
        return False
    if origin is dict:
        return all(isinstance(key, parts[0]) and isinstance(item, parts[1]) for key, item in obj.items())
    if origin is tuple:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return all(isinstance(item, parts[0]) for item in obj)


def fork(func: Callable[..., Any], *arguments: Any, **options: Any) -> Future[Any]:
    """Call at once, as PyTorch does outside TorchScript."""
    future = Future[Any]()
    future.set_result(func(*arguments, **options))
    return future


def wait(future: Future[Any]) -> Any:
    return future.wait()


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    """Call one of two functions. This reads `pred`."""
    return (true_fn if pred else false_fn)(*operands)


def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> tuple[Any, ...]:
    while cond_fn(*carried_inputs):
        carried_inputs = body_fn(*carried_inputs)
    return tuple(carried_inputs)


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    if not cond:
        raise error_type("Expected cond to be True, but got False." if message is None else message())


def _checking(error_type: type[Exception]) -> Callable[..., None]:
    return lambda cond, message=None: _check_with(error_type, cond, message)


_check, _check_value, _check_type, _check_index = map(
    _checking, (RuntimeError, ValueError, TypeError, IndexError)
)


def _check_is_size(i: int, message: Any = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


def _check_tensor_all_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Any, message: Any = None) -> None:
    _check(cond.all(), message)


def _assert_async(tensor: Any, assert_msg: str = "Expected Tensor with single nonzero value") -> None:
    _check(tensor, lambda: assert_msg)


def sym_ite(b: Any, t: Any, f: Any) -> Any:
    return t if b else f


class QuantStub(Module):
    """Marks where quantisation would begin or end. A model that is not converted passes values through."""

    def __init__(self, qconfig: Any = None) -> None:
        super().__init__()
        if qconfig:
            self.qconfig = qconfig

    def forward(self, x: Any) -> Any:
        return x


class DeQuantStub(QuantStub):
    pass
