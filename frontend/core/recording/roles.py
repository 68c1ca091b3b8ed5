"""What a composite's annotations say about its arguments."""

from __future__ import annotations

import functools
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, GenericAlias, SimpleNamespace
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Operand, Shape, Value
from braze.ir.symbolic import Expr

TENSOR, OPERAND, SIZE, STATIC = "tensor", "operand", "size", "static"
# What these names mean in a module that has not imported them, or has done so only for type checkers.
_KNOWN = {"Value": Value, "Operand": Operand, "Index": Index, "Shape": Shape, "Expr": Expr, "Tensor": Tensor}
_PUBLIC = {"Value": "Tensor", "Operand": "Tensor | float", "Index": "int", "Shape": "Sequence[int]"}
_PRIVATE = re.compile(rf"(?:ir\.)?\b({'|'.join(_PUBLIC)})\b")


def parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the positional names and the keyword-only ones. `inspect.signature` would slow the import."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return names[: code.co_argcount], names[code.co_argcount :]


def _classes_in(hint: Any) -> Iterator[Any]:
    """Yield what a type is made of, through unions, containers, `type` statements and `NewType`."""
    for wrapper in ("__value__", "__supertype__", "__bound__"):
        if not isinstance(hint, type) and (inner := getattr(hint, wrapper, None)) is not None:
            yield from _classes_in(inner)
    if typing.get_origin(hint) not in (Callable, typing.Literal, type):
        for argument in typing.get_args(hint):
            yield from _classes_in(argument)
    yield hint


class _Unknown(type):
    """Stands for any other name that an annotation uses and the module lacks: a container, or a module."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _KNOWN.get(name, cls)

    def __getitem__(cls, arguments: Any) -> Any:
        return GenericAlias(cls, arguments)


def _resolved(annotation: Any, function: Callable[..., Any], names: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"own": annotation})
    while True:
        try:
            return typing.get_type_hints(holder, function.__globals__, names)["own"]
        except NameError as error:
            if error.name is None or error.name in names:
                raise
            names[error.name] = _KNOWN.get(error.name) or _Unknown(error.name, (), {})


def roles_of(function: Callable[..., Any], local_names: Mapping[str, Any]) -> dict[str, str]:
    """Return each parameter's role. `local_names` are those that its annotations may use besides globals."""
    roles, names = {}, dict(local_names)
    for name in sum(parameters(function), ()):
        classes = list(_classes_in(_resolved(function.__annotations__.get(name, Any), function, names)))
        if Value in classes or Tensor in classes:
            roles[name] = OPERAND if float in classes or int in classes else TENSOR
        else:
            roles[name] = SIZE if Expr in classes else STATIC
    return roles


@functools.cache
def _public_text(annotation: str) -> str:
    return _PRIVATE.sub(lambda match: _PUBLIC[match[1]], annotation)


_namespaces: dict[str, dict[str, Any]] = {}


def as_users_see_it(function: Any) -> Any:
    """Return a copy for `help()` and `inspect` to read, whose annotations speak of tensors."""
    if function.__module__ not in _namespaces:
        _namespaces[function.__module__] = {**function.__globals__, "Tensor": Tensor, "Sequence": Sequence}
    namespace = _namespaces[function.__module__]
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    copy.__name__, copy.__qualname__ = function.__name__, function.__qualname__
    copy.__doc__, copy.__module__ = function.__doc__, function.__module__
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotations__ = {
        name: _public_text(hint) if type(hint) is str else Tensor if hint is Value else hint
        for name, hint in function.__annotations__.items()
    }
    return copy
