"""Write the type stubs of what the registry publishes: `make stubs`."""

import ast
import collections.abc
import functools
import importlib
import inspect
import math
import pkgutil
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import braze
from braze.core.recording import registry
from braze.core.recording.composite import definition_of, is_composite
from braze.ir import Value
from braze.ir.symbolic import Expr

FRONTEND = Path(__file__).parent.parent / "frontend"
HEADING = "# Written by `make stubs`.\n# ruff: noqa\n# fmt: off\n# mypy: disable-error-code=override\n"
LISTS = (
    "amp", "debug", "distributions", "nn", "nn/modules", "nn/parallel", "nn/utils", "optim", "profiler",
    "utils", "utils/data",
)  # fmt: skip
# What the functions' own annotations cannot say: their results depend on their arguments.
OVERLOADS = {
    **{
        name: [
            "(input: Tensor) -> Tensor",
            *["(input: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor"] * (len(name) == 3),
            "(input: Tensor, dim: builtins.int, keepdim: builtins.bool = ..., *, out: typing.Any = ...)"
            f" -> braze.return_types.{name}",
        ]
        for name in ("max", "min", "median", "nanmedian")
    },
    "nonzero": [
        "(input: Tensor, *, as_tuple: typing.Literal[False] = ..., out: Tensor | None = ...) -> Tensor",
        "(input: Tensor, *, as_tuple: typing.Literal[True]) -> builtins.tuple[Tensor, ...]",
    ],
}


class Stub:
    """The lines of one file, and the modules that they need."""

    def __init__(self) -> None:
        self.modules = {"builtins", "typing", "braze.return_types"}
        self.lines: list[str] = []

    def text(self, imports: str) -> str:
        modules = "".join(f"import {module}\n" for module in sorted(self.modules))
        return HEADING + modules + imports + "\n" + "".join(f"{line}\n" for line in self.lines)

    def class_name(self, kind: type) -> str:
        if kind in (braze.Tensor, Value):
            return "Tensor"
        module = "builtins" if kind.__module__ == "builtins" else _home(kind)
        self.modules.add(module)
        return f"{module}.{kind.__name__}"

    def type_text(self, hint: Any, given: bool) -> str:
        """With `given`, the type is an argument's, where any sequence does for a list or a tuple."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint is type(None) or hint is None:
            return "None"
        if hint is typing.NoReturn:
            return "typing.NoReturn"
        if origin in (typing.Union, types.UnionType):
            texts = [self.type_text(x, given) for x in arguments if x is not Expr]
            return "typing.Any" if "typing.Any" in texts else " | ".join(dict.fromkeys(texts))
        if origin is collections.abc.Callable:
            return "typing.Callable[..., typing.Any]"
        if origin is tuple and arguments[-1] is not ...:
            return f"builtins.tuple[{', '.join(self.type_text(x, given) for x in arguments)}]"
        if origin in (tuple, list, collections.abc.Sequence):
            item = self.type_text(arguments[0], given)
            if given or origin is collections.abc.Sequence:
                return f"typing.Sequence[{item}]"
            return f"builtins.tuple[{item}, ...]" if origin is tuple else f"builtins.list[{item}]"
        if origin is collections.abc.Iterator:
            return f"typing.Iterator[{self.type_text(arguments[0], given)}]"
        return self.class_name(hint) if isinstance(hint, type) and hint is not Any else "typing.Any"

    def signature(self, function: Any, name: str, is_method: bool) -> str:
        layers = list(_layers(function))
        inner = layers[-1]
        names = {"Value": Value, "Expr": Expr, "Tensor": braze.Tensor}
        hints = typing.get_type_hints(inner, inner.__globals__, names)
        parameters = list(
            inspect.signature(function if inspect.ismethod(function) else inner).parameters.values()
        )
        synonyms = {new: old for layer in layers for new, old in getattr(layer, "synonyms", {}).items()}
        extra = {new: hints.get(old, Any) for new, old in synonyms.items()}
        if not is_method and any(is_composite(x) or hasattr(x, "takes_out") for x in layers):
            extra["out"] = Any
        listed = [
            parameter.replace(
                annotation=_Text(self.type_text(hints.get(parameter.name, Any), True)),
                default=_default(parameter, parameter.name in synonyms.values()),
            )
            for parameter in parameters
        ]
        # A parameter that has a synonym may be left out, and Python then wants defaults for the later ones.
        for position, parameter in enumerate(listed[1:], 1):
            follows = listed[position - 1].default is not parameter.empty
            if (
                follows
                and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
                and parameter.default is parameter.empty
            ):
                listed[position] = parameter.replace(default=_Text("..."))
        for new, hint in extra.items():
            if new not in [parameter.name for parameter in listed]:
                own = _Text(self.type_text(hint, True))
                listed.append(
                    inspect.Parameter(
                        new, inspect.Parameter.KEYWORD_ONLY, default=_Text("..."), annotation=own
                    )
                )
        if is_method:
            keep = listed[:1] if listed[0].kind is listed[0].VAR_POSITIONAL else []
            listed[:1] = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *keep]
        listed.sort(key=lambda parameter: parameter.kind)
        writes = name.endswith("_") and not name.startswith("_")
        is_operator = inner.__qualname__.startswith("Tensor.__") and list(hints) == [
            "self",
            "other",
            "return",
        ]
        result = "Tensor" if writes or is_operator else self.type_text(hints.get("return", Any), False)
        return f"{inspect.Signature(listed)} -> {result}"

    def function(self, name: str, function: Any, indent: str = "", decorators: tuple[str, ...] = ()) -> None:
        is_method = bool(indent) and "staticmethod" not in decorators
        signatures = OVERLOADS.get(name) if function.__module__ == "braze" else None
        if signatures:
            decorators = ("typing.overload",)
            signatures = [x.replace("input: Tensor", "self") if is_method else x for x in signatures]
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        for signature in signatures or [self.signature(function, name, is_method)]:
            self.lines += [f"{indent}@{decorator}" for decorator in decorators]
            self.lines.append(
                f"{indent}def {name}{signature}:" + (f' """{summary}"""' if summary else " ...")
            )


class _Text(str):
    __repr__ = str.__str__


def _default(parameter: inspect.Parameter, optional: bool) -> Any:
    if parameter.default is parameter.empty:
        return _Text("...") if optional else parameter.empty
    value = parameter.default
    finite = type(value) is float and math.isfinite(value)
    return value if finite or isinstance(value, (int, str, type(None))) else _Text("...")


def _layers(function: Any) -> Iterator[Any]:
    """Yield a function and those that it wraps. A composite's last is its definition."""
    function = getattr(function, "__func__", function)
    yield function
    if is_composite(function):
        yield definition_of(function)
    elif hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)


@functools.cache
def _home(kind: type) -> str:
    """Return the module whose source defines a class, whatever its `__module__` tells pickles."""
    for name, module in sorted(sys.modules.items()):
        defines = name.startswith("braze.") and vars(module).get(kind.__name__) is kind
        if (
            defines
            and getattr(module, "__file__", None)
            and f"class {kind.__name__}" in inspect.getsource(module)
        ):
            return module.__name__
    return kind.__module__


def package_stub(package: Any, names: list[str]) -> str:
    stub = Stub()
    for name in sorted(names):
        member = getattr(package, name)
        if inspect.ismodule(member):
            made = not hasattr(member, "__file__") or member is braze.backends
            stub.lines.append(f"{name}: typing.Any" if made else f"from . import {name} as {name}")
        elif inspect.isfunction(member) or inspect.ismethod(member):
            stub.function(name, member)
        elif isinstance(member, type) and name != "Tensor":
            made = _home(member) == "braze" or member.__name__ != name
            stub.lines.append(
                f"{name}: typing.Any" if made else f"from {_home(member)} import {name} as {name}"
            )
        elif name != "Tensor":
            stub.lines.append(f"{name}: {stub.type_text(type(member), False)}")
    return stub.text("from braze.core.tensor.tensors import Tensor as Tensor\n")


def members_stub() -> str:
    stub = Stub()
    stub.lines.append("class Members:")
    for name, member in sorted(registry.members.items()):
        if name in ("__new__", "__init_subclass__"):
            continue
        if isinstance(member, property):
            stub.function(name, member.fget, "    ", ("property",))
            if member.fset:
                stub.lines += [f"    @{name}.setter", f"    def {name}(self, value: typing.Any) -> None: ..."]
        elif isinstance(member, (staticmethod, classmethod)):
            stub.function(name, member.__func__, "    ", (type(member).__name__,))
        elif inspect.isfunction(member):
            stub.function(name, member, "    ")
        else:
            stub.lines.append(f"    {name}: {stub.type_text(type(member), False)}")
    return stub.text("from braze.core.tensor.tensors import Tensor\n")


def return_types_stub() -> str:
    stub = Stub()
    stub.modules = {"typing"}
    for name, kind in sorted(vars(braze.return_types).items()):
        if hasattr(kind, "_fields"):
            stub.lines += [
                f"class {name}(typing.NamedTuple):",
                *(f"    {x}: typing.Any" for x in kind._fields),
            ]
    return stub.text("")


def list_stub(package: Any) -> str:
    """A package that only gathers names. Type checkers take them as its own only in the form `X as X`."""
    lines = [f"from . import {x.name} as {x.name}" for x in pkgutil.iter_modules(package.__path__)]
    for node in ast.parse(inspect.getsource(package)).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith(
            (f"{package.__name__}.", "braze.runtime")
        ):
            names = [alias.name for alias in node.names if not alias.asname]
            if names == ["*"]:
                names = [x for x, y in vars(sys.modules[node.module]).items() if isinstance(y, type)]
            lines += [f"from {node.module} import {name} as {name}" for name in names]
    # A function may take the name of the module that defines it.
    return HEADING + "".join(f"{line}\n" for line in {x.split()[-1]: x for x in lines}.values())


def public_names(package: Any) -> list[str]:
    names = [name for name in dir(package) if name[0] != "_" or name.startswith("_foreach")]
    if package is not braze:
        return [name for name in names if not inspect.ismodule(getattr(package, name))]
    listed = {*braze.__all__, *braze._DEFINED_IN, *braze._SUBPACKAGES, "__version__"}
    return [*listed, *(name for name in names if name[0] == "_")]


def stubs() -> dict[Path, str]:
    """Return each stub's path, and what it should hold."""
    packages = {
        "": braze,
        "nn/functional": braze.nn.functional,
        "linalg": braze.linalg,
        "special": braze.special,
    }
    texts = {f"{folder}/__init__": package_stub(own, public_names(own)) for folder, own in packages.items()}
    texts |= {"core/tensor/members": members_stub(), "return_types": return_types_stub()}
    for folder in LISTS:
        texts[f"{folder}/__init__"] = list_stub(importlib.import_module(f"braze.{folder.replace('/', '.')}"))
    return {FRONTEND / f"{name.lstrip('/')}.pyi": text for name, text in texts.items()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
