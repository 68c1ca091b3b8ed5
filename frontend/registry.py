"""Publish an operation as a function, a method and an in-place form, from the one place that defines it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from braze.aliasing import in_place, write_out
from braze.tensors import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# The package exports these.
functions: dict[str, Any] = {}


def publish(
    *names: str, function: bool = True, method: bool = True, inplace: bool = False, partial: bool = False
) -> Callable[[Function], Function]:
    """Make `braze.NAME`, `Tensor.NAME` and, with `inplace`, `NAME_` of both, for each name.

    With no names, the function's own name serves, less a trailing underscore. `partial` says that the
    in-place form changes only the elements that an index or a mask names.
    """

    def register(operation: Function) -> Function:
        for name in names or (operation.__name__.removesuffix("_"),):
            forms: dict[str, Any] = {name: operation}
            if inplace:
                forms[name + "_"] = in_place(operation, name + "_", partial)
            if function:
                functions.update(forms)
            for form_name, form in forms.items() if method else ():
                setattr(Tensor, form_name, form)
        return operation

    return register


def method(operation: Function) -> Function:
    """Attach a function to Tensor under exactly its own name."""
    setattr(Tensor, operation.__name__, operation)
    return operation


def attribute(getter: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """Attach a read-only property to Tensor."""
    setattr(Tensor, getter.__name__, property(getter))
    return getter


def also_named(**synonyms: str) -> Callable[[Function], Function]:
    """Let a function take each of these keywords for the parameter that it names."""

    def decorate(operation: Function) -> Function:
        @functools.wraps(operation)
        def call(*arguments: Any, **options: Any) -> Any:
            for synonym, name in synonyms.items():
                if synonym in options and name not in options:
                    options[name] = options.pop(synonym)
            return operation(*arguments, **options)

        return cast(Function, call)

    return decorate


# NumPy's name for `dim`, which composites accept too.
takes_axis = also_named(axis="dim")


def takes_out(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Give a plain function the `out=` argument that composites have."""

    @functools.wraps(operation)
    def call(*arguments: Any, out: Any = None, **options: Any) -> Any:
        result = operation(*arguments, **options)
        return result if out is None else write_out(out, result, operation.__name__)

    return call
