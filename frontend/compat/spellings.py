"""Modules with no file, and the hook by which any module gets more names from `supplied/names.toml`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Packages that PyTorch has nothing like.
INTERNAL = ("compat", "core", "ir", "runtime")
_added: list[ModuleType] = []
_watchers: list[Callable[[ModuleType], None]] = []


def _catalogue() -> Any:
    return importlib.import_module("braze.compat.supplied.catalogue")


def supplied(module: str, name: str) -> Any:
    """Return what a module lacks at first: a submodule, or a name in the catalogue."""
    if name.isidentifier() and (not name.startswith("__") or name in ("__config__", "__future__")):
        if hasattr(sys.modules[module], "__path__"):
            try:
                return importlib.import_module(f"{module}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{module}.{name}":
                    raise
        if name in _catalogue().names_of(module):
            return vars(sys.modules[module]).setdefault(name, _catalogue().make(module, name))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def extend(name: str) -> None:
    """Let a module fall back on `supplied`, after any `__getattr__` of its own."""
    members = vars(sys.modules[name])
    own = members.get("__getattr__")

    def find(attribute: str) -> Any:
        if own is not None:
            try:
                return own(attribute)
            except AttributeError:
                pass
        return supplied(name, attribute)

    if getattr(own, "__code__", None) is not find.__code__:
        members["__getattr__"] = find
        members.setdefault("__path__", [])  # Only a package may have submodules.


def add_module(name: str, **members: Any) -> ModuleType:
    """Make a module of these members, as an attribute of its parent and for `import`."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None, is_package=True), __package__=name)
    vars(module)["__all__"] = [member for member in members if member[0] != "_"]
    extend(name)
    parent, _, last = name.rpartition(".")
    setattr(sys.modules[parent], last, module)
    _added.append(module)
    for watcher in _watchers:
        watcher(module)
    return module


def watch(watcher: Callable[[ModuleType], None]) -> None:
    """Tell `watcher` of every module that `add_module` has made or will make."""
    _watchers.append(watcher)
    for module in _added:
        watcher(module)


class Finder:
    """Is asked last, so a file of braze's own comes before the catalogue."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        listed = name.startswith("braze.") and name in _catalogue().MODULES
        return ModuleSpec(name, self, is_package=True) if listed else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        names = _catalogue().names_of(module.__name__)
        public = [name for name in names if name[0] != "_"]
        vars(module).update(__all__=public, __dir__=lambda: sorted({*vars(module), *names}))
        extend(module.__name__)


sys.meta_path.append(Finder())
