"""The one way in which a function becomes public, or a member of Tensor.

The package's names, its type stubs and what `__torch_function__` is asked about all come from here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from braze.core.recording import overriding
from braze.core.recording.composite import is_composite
from braze.core.recording.writes import in_place, write_out
from braze.core.tensor.pickled_names import own_module
from braze.core.tensor.tensors import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

functions: dict[str, Any] = {}  # The package exports these.
members: dict[str, Any] = {}  # What has been attached to Tensor.
_named: set[Any] = {member for member in vars(Tensor).values() if type(member) is FunctionType}


def _name(function: Any, module: str, qualified: str) -> None:
    """Give one of braze's functions its first public name, which is how pickle and `help()` find it."""
    if type(function) is FunctionType and function not in _named and own_module(function):
        function.__module__, function.__qualname__ = module, qualified
        function.__name__ = qualified.removeprefix("Tensor.")
        _named.add(function)


def _public(function: Any, takes_tensors: bool = True) -> Any:
    if not is_composite(function):
        return overriding.overridable(function, takes_tensors)
    overriding.show_to_modes(function)
    return function


def _takes_more_tensors(function: Any) -> bool:
    notes = [note for name, note in getattr(function, "__annotations__", {}).items() if name != "return"]
    return any(str(note).startswith("Tensor") for note in notes[1:])


def attach(**new: Any) -> None:
    """Make these members of Tensor."""
    for name, member in new.items():
        _name(member, "braze", f"Tensor.{name}")
        if type(member) is property:
            # A mode tells a property from a method by the function, which they must not share.
            parts = map(overriding.copy_of, (member.fget, member.fset, member.fdel))
            member = property(*parts, member.__doc__)  # type: ignore[call-arg]
        members[name] = member
        setattr(Tensor, name, member)
    for listener in overriding.listeners:
        listener()


def export(**new: Any) -> None:
    """Make these names of the package, as they are: classes, and functions that no one may override."""
    functions.update(new)


def publish(
    *names: str,
    function: bool = True,
    method: bool = True,
    inplace: bool = False,
    partial: bool = False,
    takes_tensors: bool = True,
) -> Callable[[Function], Function]:
    """Make `braze.NAME`, `Tensor.NAME` and, with `inplace`, `NAME_` of both, for each name.

    With no names, the function's own name serves, less a trailing underscore. `partial` says that the
    in-place form changes only the elements that an index or a mask names. Without `takes_tensors`, a
    subclass among the arguments is mere data.
    """

    def register(operation: Function) -> Function:
        public = _public(operation, takes_tensors) if function else None
        # A subclass intercepts its own methods. One that is a further argument is found as by a function.
        member = _public(operation) if method and _takes_more_tensors(operation) else operation
        for name in names or (operation.__name__.removesuffix("_"),):
            forms: dict[str, tuple[Any, Any]] = {name: (public, member)}
            if inplace:
                writer = in_place(operation, name + "_", partial)
                forms[name + "_"] = (_public(writer) if function else None, writer)
            for form_name, (as_function, as_method) in forms.items():
                if function:
                    _name(as_function, "braze", form_name)
                    functions[form_name] = as_function
                if method:
                    attach(**{form_name: as_method})
        return operation

    return register


def publish_module(namespace: dict[str, Any]) -> None:
    """Make the functions that a package such as `nn.functional` has imported its own public ones."""
    package = namespace["__name__"]
    made: dict[Any, Any] = {}
    for name, function in list(namespace.items()):
        if type(function) is FunctionType and not name.startswith("_"):
            namespace[name] = made[function] = made.get(function) or _public(function)
            _name(namespace[name], package, name)


def method(operation: Function) -> Function:
    """Attach a function to Tensor under exactly its own name."""
    attach(**{operation.__name__: operation})
    return operation


def attribute(getter: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """Attach a read-only property to Tensor."""
    attach(**{getter.__name__: property(getter)})
    return getter


def described(summary: str) -> Callable[[Function], Function]:
    """Give a docstring to a function that stands for several, or has no `def`."""

    def decorate(function: Function) -> Function:
        function.__doc__ = summary
        return function

    return decorate


def also_named(**synonyms: str) -> Callable[[Function], Function]:
    """Let a function take each of these keywords for the parameter that it names."""

    def decorate(operation: Function) -> Function:
        @functools.wraps(operation)
        def call(*arguments: Any, **options: Any) -> Any:
            for synonym, name in synonyms.items():
                if synonym in options and name not in options:
                    options[name] = options.pop(synonym)
            return operation(*arguments, **options)

        call.synonyms = {**getattr(operation, "synonyms", {}), **synonyms}  # type: ignore[attr-defined]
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

    call.takes_out = True  # type: ignore[attr-defined]
    return call


attach(__init_subclass__=classmethod(overriding.adopt), __torch_function__=classmethod(overriding.default))
