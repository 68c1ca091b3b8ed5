"""`install`: make `torch` be braze, in this process and in all that it starts."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import braze
from braze.compat import spellings, torch_names
from braze.core.tensor.pickled_names import name_torch
from braze.torch_version import TorchVersion

# Scripts and libraries test `torch.__version__` for features.
API_VERSION = "2.13.0"
# Holds a package `torch` that calls `install`, and the record that tells `importlib.metadata` of it.
SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


class _EitherName(str):
    """The package's `__name__`. Programs print it to see which they have, and libraries insist on "torch"."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in ("braze", "torch")

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class TorchFinder:
    """Claims everything under `torch`, and has each of braze's public modules renamed once it has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if torch_names.is_public(name):
            return self._adopting(name, path)
        package, _, rest = name.partition(".")
        if package != "torch":
            return None
        own = "braze" + name.removeprefix("torch")
        if rest.partition(".")[0] in spellings.INTERNAL:
            # Given None, Python would go on to find the file, and load it a second time.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        found = own in sys.modules or importlib.util.find_spec(own)
        return ModuleSpec(name, self, is_package=True) if found else None  # type: ignore[arg-type]

    def _adopting(self, name: str, path: Any) -> ModuleSpec | None:
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Adopting(spec.loader)
        return spec  # type: ignore[no-any-return]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own empty module will do until it is replaced."""

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        sys.modules[name] = importlib.import_module("braze" + name.removeprefix("torch"))


class _Adopting:
    """Stands for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        if sys.modules[module.__name__] is module:  # A former path puts another module in its place.
            torch_names.adopt(module)


def _pass_on() -> None:
    """A child process finds the stand-in ahead of any installed PyTorch, and loads it only if it asks."""
    if SITE not in sys.path:
        sys.path.insert(1, SITE)  # The first entry is the program's own.
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != SITE]
    os.environ["PYTHONPATH"] = os.pathsep.join([SITE, *(inherited if any(inherited) else ())])


def install() -> None:
    """Make `import torch` give braze, here and in child processes. Call it before `torch` is imported."""
    if any(isinstance(finder, TorchFinder) for finder in sys.meta_path):
        return
    if (sys.modules.get("torch") or braze) is not braze:
        raise RuntimeError(
            "braze cannot stand in for torch, which has already been imported. "
            "Call install() first, after restarting the kernel if this is a notebook"
        )
    _pass_on()
    braze.__version__ = TorchVersion(f"{API_VERSION}+braze.{braze.__version__}")
    braze.__name__ = _EitherName("braze")
    name_torch()
    loaded = [
        x for name, x in list(sys.modules.items()) if torch_names.is_public(name) and x.__name__ == name
    ]
    sys.meta_path.insert(0, TorchFinder())
    spellings.watch(torch_names.adopt_added)
    for module in loaded:
        torch_names.adopt(module)


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext braze` calls."""
    install()
