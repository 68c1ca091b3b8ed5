"""Modules with no file: the other names that PyTorch gives things, and stand-ins for what braze lacks."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, NoReturn


class Missing(ModuleType):
    """Stands for a module that braze lacks, or a name in one. It can be imported, but not used."""

    def __getattr__(self, name: str) -> Missing:
        if name.startswith("__"):
            raise AttributeError(name)
        return Missing(f"{self.__name__}.{name}")

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(f"braze does not provide {self.__name__}")

    __mro_entries__ = __bool__ = __iter__ = __getitem__ = __enter__ = __exit__ = __call__


def add_module(name: str, **members: Any) -> ModuleType:
    """Make a module of these members, as an attribute of its parent and for `import`."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    parent, _, last = name.rpartition(".")
    setattr(sys.modules[parent], last, module)
    return module
