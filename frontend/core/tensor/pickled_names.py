"""Which package a plain pickle names. Python's pickler writes `__module__`, and imports it as a check.

So it can write `torch` only while braze stands in for it. `save` has a pickler of its own, which always can.
"""

from __future__ import annotations

from typing import Any, TypeVar

Named = TypeVar("Named")

_shared: list[Any] = []
package = "braze"


def shared_with_torch(item: Named) -> Named:
    """Mark a class or function that PyTorch has at the same path."""
    _shared.append(item)
    _rename(item)
    return item


def name_torch() -> None:
    """Write PyTorch's names from now on. `import torch` must give braze."""
    global package
    package = "torch"
    for item in _shared:
        _rename(item)


def own_module(item: Any) -> str | None:
    """Return the path of an item's module under `braze`, or None if it is not one of braze's."""
    root, dot, rest = (getattr(item, "__module__", None) or "").partition(".")
    return f"braze{dot}{rest}" if root in ("braze", package) else None


def _rename(item: Any) -> None:
    if (module := own_module(item)) is not None:
        item.__module__ = package + module.removeprefix("braze")
