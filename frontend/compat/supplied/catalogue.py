"""Makes the names that `names.toml` lists. That file's heading explains their kinds."""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import tomllib
from collections.abc import Callable
from pathlib import Path
from types import GenericAlias
from typing import Any, NoReturn

import braze


def _in_braze(path: str) -> str:
    return "braze" + path.removeprefix("torch") if path.partition(".")[0] == "torch" else path


_TEXT = Path(__file__).with_name("names.toml").read_text("utf-8")
MODULES: dict[str, dict[str, Any]] = {_in_braze(path): table for path, table in tomllib.loads(_TEXT).items()}


def _refusal(path: str) -> NotImplementedError:
    return NotImplementedError(f"braze does not provide {path}")


class Unprovided:
    """A class with no instances. It serves in `isinstance`, in annotations and as a base."""

    _path: str
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __new__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise _refusal(cls._path)


def _refused(path: str) -> Any:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise _refusal(path)

    return refuse


def _answering(answer: Callable[[], Any]) -> Any:
    return lambda path: lambda *arguments, **options: answer()


def _identity(path: str) -> Any:
    def identity(obj: Any = None, *arguments: Any, **options: Any) -> Any:
        # As in `@ignore(drop=True)`, a call with only settings makes the decorator.
        if obj is None:
            obj = next(filter(callable, options.values()), None)
        return identity if obj is None or isinstance(obj, bool) else obj

    return identity


def _context(path: str) -> Any:
    class Nothing(contextlib.nullcontext[None], contextlib.ContextDecorator):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__()

    return Nothing


def _layer(path: str) -> Any:
    return type("Layer", (Unprovided, braze.nn.Module), {"_path": path})


KINDS: dict[str, Callable[[str], Any]] = {
    "false": _answering(lambda: False),
    "true": _answering(lambda: True),
    "zero": _answering(lambda: 0),
    "empty": _answering(list),
    "nothing": _answering(lambda: None),
    "factories": _answering(lambda: lambda decorated: decorated),
    "identity": _identity,
    "contexts": _context,
    "errors": lambda path: type("Error", (RuntimeError,), {}),
    "warnings": lambda path: type("Warning", (UserWarning,), {}),
    "classes": lambda path: type("Class", (Unprovided,), {"_path": path}),
    "layers": _layer,
    "refused": _refused,
}


@functools.cache
def names_of(module: str) -> dict[str, tuple[str, Any]]:
    """Return the kind of each name that is listed for a module, and what else the entry says."""
    table = MODULES.get(module, {})
    names = {name: (kind, None) for kind in KINDS for name in table.get(kind, "").split()}
    for source, listed in table.get("from", {}).items():
        for entry in listed.split():
            name, _, original = entry.partition("=")
            names[name] = "from", (source, original or name)  # type: ignore[assignment]
    detailed = {name: (kind, x) for kind in ("enums", "values") for name, x in table.get(kind, {}).items()}
    return names | detailed


def make(module: str, name: str) -> Any:
    kind, detail = names_of(module)[name]
    if kind == "values":
        return detail
    if kind == "from":
        source = importlib.import_module(_in_braze(detail[0]), __package__)
        return functools.reduce(getattr, detail[1].split("."), source)
    path = module.removeprefix("braze")
    made: Any = enum.Enum(name, detail) if kind == "enums" else KINDS[kind](f"torch{path}.{name}")
    made.__name__ = made.__qualname__ = name
    made.__module__ = braze.Tensor.__module__ + path
    return made
