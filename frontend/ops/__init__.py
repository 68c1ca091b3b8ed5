"""The operations on tensors, by family. Each publishes itself through the registry when it loads.

Any other attribute is a namespace of operators, as in PyTorch's `ops.NS.NAME`.
"""

import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing

for _module in _pkgutil.walk_packages(__path__, f"{__name__}."):
    _importlib.import_module(_module.name)

import_module = _importlib.import_module
loaded_libraries: set[str] = set()


# Defined last, or it would answer for the families that are still to load.
def __getattr__(name: str) -> _typing.Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if f"{__name__}.{name}" in import_module("braze.compat.former_paths").MOVED:
        return import_module(f"{__name__}.{name}")
    operators = import_module("braze._ops")
    return operators.load_library if name == "load_library" else operators.namespace_of(name)
