"""An operator's schema, such as `(Tensor(a!) x, int n=1) -> Tensor`: read, inferred and applied to a call."""

from __future__ import annotations

import ast
import collections.abc
import inspect
import numbers
import re
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import braze
from braze.core.tensor.tensors import Tensor

REQUIRED = inspect.Parameter.empty
_SCHEMA = re.compile(r"\s*(?:(\w+)::)?(\w*)(?:\.(\w+))?\s*\((.*)\)\s*->\s*(.*?)\s*", re.DOTALL)
_ARGUMENT = re.compile(r"([\w.]+)(\([^)]*\))?(!?)((?:\?|\[\d*\])*)\s*(\w*)\s*(?:=\s*(.+))?", re.DOTALL)
_NAMES = {
    Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str", braze.dtype: "ScalarType",
    braze.device: "Device",
}  # fmt: skip
_ACCEPTED: dict[str, Any] = {
    "Tensor": Tensor, "int": numbers.Integral, "SymInt": numbers.Integral, "float": numbers.Real,
    "bool": numbers.Real, "str": str, "Scalar": numbers.Number, "ScalarType": braze.dtype,
    "Device": (braze.device, str),
}  # fmt: skip
_CONVERTED: dict[str, Any] = {"int": int, "SymInt": int, "float": float, "bool": bool, "Device": braze.device}


class Argument(NamedTuple):
    name: str
    type: str
    default_value: Any
    kwarg_only: bool
    is_write: bool

    def has_default_value(self) -> bool:
        return self.default_value is not REQUIRED


def _split(text: str) -> list[str]:
    """Split at the commas that lie outside brackets and quotes."""
    parts = re.findall(r"""(?:"[^"]*"|'[^']*'|\([^)]*\)|\[[^\]]*\]|[^,])+""", text)
    return [part.strip() for part in parts if part.strip()]


def _default(text: str | None, kind: str) -> Any:
    if text is None:
        return REQUIRED
    if kind.startswith("ScalarType") and text != "None":
        return getattr(braze, text)
    return float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)


def _arguments(text: str) -> list[Argument]:
    found, kwarg_only = [], False
    for part in _split(text):
        if part == "*":
            kwarg_only = True
        elif match := _ARGUMENT.fullmatch(part):
            base, aliasing, bang, suffix, name, default = match.groups()
            writes = "!" in (aliasing or bang)
            found.append(Argument(name, base + suffix, _default(default, base), kwarg_only, writes))
        else:
            raise RuntimeError(f"cannot read {part!r} in a schema")
    return found


def _fitted(value: Any, kind: str) -> Any:
    """Return a value as a kernel gets it, or raise TypeError."""
    if kind.endswith("?"):
        return None if value is None else _fitted(value, kind[:-1])
    if kind.endswith("]"):
        item, _, count = kind[:-1].rpartition("[")
        if count and isinstance(value, numbers.Number):
            value = [value] * int(count)
        if not isinstance(value, (list, tuple)):
            raise TypeError
        return [_fitted(one, item) for one in value]
    if kind in ("int", "SymInt", "float", "Scalar") and isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    # An undefined tensor may be passed for any.
    if not isinstance(value, _ACCEPTED.get(kind, object)) and not (kind == "Tensor" and value is None):
        raise TypeError
    return _CONVERTED[kind](value) if kind in _CONVERTED else value


class Schema:
    def __init__(self, text: str, namespace: str) -> None:
        if not (match := _SCHEMA.fullmatch(text)):
            raise RuntimeError(f"cannot read the schema {text!r}: expected 'name(arguments) -> results'")
        own, name, overload, arguments, returns = match.groups()
        if own not in (None, namespace):
            raise RuntimeError(f"the schema {text!r} is not of the library's namespace, {namespace}")
        self.name, self.overload_name = f"{namespace}::{name}", overload or ""
        self.arguments = _arguments(arguments)
        self.returns = _arguments(returns[1:-1] if returns.startswith("(") else returns)
        self.is_mutable = any(argument.is_write for argument in self.arguments)
        self._text = f"{self.name}{'.' * bool(overload)}{self.overload_name}({arguments}) -> {returns}"

    def __repr__(self) -> str:
        return self._text

    def bind(self, given: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return a call's arguments with their defaults: by position, but for those that need a keyword."""
        names = [argument.name for argument in self.arguments if not argument.kwarg_only]
        if len(given) > len(names):
            raise self._error(f"takes at most {len(names)} positional argument(s) but got {len(given)}")
        values = dict(zip(names, given))
        for name in options:
            if name in values or all(name != argument.name for argument in self.arguments):
                raise self._error(f"got the {'repeated' if name in values else 'unknown'} argument {name!r}")
        values |= options
        for name, kind, default, *_ in self.arguments:
            if (value := values.get(name, default)) is REQUIRED:
                raise self._error(f"is missing value for argument {name!r}")
            try:
                values[name] = _fitted(value, kind)
            except TypeError:
                found = type(value).__name__
                raise self._error(f"expected {kind} for argument {name!r}, but found {found}") from None
        return tuple(values.pop(name) for name in names), values

    def checked_result(self, result: Any) -> Any:
        """Return what a kernel returned, in the form that the schema promises."""
        try:
            if len(self.returns) == 1:
                return _fitted(result, self.returns[0].type)
            items = zip(() if result is None else result, self.returns, strict=True)
            return tuple(_fitted(item, wanted.type) for item, wanted in items) or None
        except (TypeError, ValueError):
            raise self._error(f"returned {type(result).__name__}, which its schema does not allow") from None

    def _error(self, complaint: str) -> RuntimeError:
        return RuntimeError(f"{self.name}() {complaint}. Declaration: {self}")


def _type_name(annotation: Any) -> str:
    origin, items = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        rest = [item for item in items if item is not types.NoneType]
        if len(rest) == 1 or set(rest) == {int, float, bool}:
            return (_type_name(rest[0]) if len(rest) == 1 else "Scalar") + "?" * (len(rest) < len(items))
    elif origin in (list, collections.abc.Sequence):
        return _type_name(items[0]) + "[]"
    elif annotation in _NAMES:
        return _NAMES[annotation]
    raise ValueError(f"infer_schema: the type {annotation} is unsupported")


def _default_text(value: Any) -> str:
    if isinstance(value, (str, braze.device)):
        return f'"{value}"'
    if isinstance(value, braze.dtype):
        return str(value).rpartition(".")[2]
    if value is None or isinstance(value, (int, float)):
        return str(value)
    raise ValueError(f"infer_schema: the default value {value!r} is unsupported")


def infer_schema(
    prototype_function: Callable[..., Any],
    /,
    *,
    mutates_args: Iterable[str] | str,
    op_name: str | None = None,
    tags: Any = (),
) -> str:
    """Return the schema that a function's annotations spell."""
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError('infer_schema: mutates_args must be a sequence of names, or "unknown"')
    # Annotations in strings may name what the function's module has not imported.
    known = {"torch": braze, "braze": braze, "Tensor": Tensor, **vars(typing)}
    known |= getattr(inspect.unwrap(prototype_function), "__globals__", {})
    try:
        signature = inspect.signature(prototype_function, globals=known, eval_str=True)
    except NameError as error:
        raise ValueError(f"infer_schema: unsupported type annotation: {error}") from None
    mutated = set() if mutates_args == "unknown" else set(mutates_args)
    if unknown := mutated - signature.parameters.keys():
        raise ValueError(f"infer_schema: mutates_args names {sorted(unknown)}, which are not arguments")
    parts = []
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"infer_schema: {name} is positional-only or variadic, which is unsupported")
        if parameter.annotation is REQUIRED:
            raise ValueError(f"infer_schema: the parameter {name} must have a type annotation")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        kind = _type_name(parameter.annotation)
        if name in mutated and not kind.startswith("Tensor"):
            raise ValueError(f"infer_schema: {name} is in mutates_args, but only tensors can be mutated")
        if name in mutated or mutates_args == "unknown":
            kind = kind.replace("Tensor", f"Tensor(a{position}!)")
        default = "" if parameter.default is REQUIRED else f"={_default_text(parameter.default)}"
        parts.append(f"{kind} {name}{default}")
    result = signature.return_annotation
    if result is REQUIRED:
        raise ValueError("infer_schema: the function must have a return type annotation")
    if result is None or typing.get_origin(result) is tuple:
        returns = f"({', '.join(map(_type_name, typing.get_args(result)))})"
    else:
        returns = _type_name(result)
    return f"{op_name or ''}({', '.join(parts)}) -> {returns}"
