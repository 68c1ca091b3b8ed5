"""Let a module be imported by the other names that PyTorch gives its contents."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def add_module(name: str, **members: Any) -> ModuleType:
    """Make a module of these members, as an attribute of its parent and for `import`."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    parent, _, last = name.rpartition(".")
    setattr(sys.modules[parent], last, module)
    return module
