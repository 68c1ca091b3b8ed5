"""The dictionaries in which a module keeps what is registered with it."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from typing import Any


class Members(dict[str, Any]):
    """A module's parameters, buffers or children, mirrored as plain attributes so that reads are fast."""

    __slots__ = ("owner",)

    def __init__(self, owner: object, members: Any = ()) -> None:
        # A cycle would keep a dropped model's tensors, and so their pending work, alive.
        self.owner = weakref.ref(owner)
        self.update(members)

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        if (owner := self.owner()) is not None and not hasattr(type(owner), name):
            vars(owner)[name] = member

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        if (owner := self.owner()) is not None:
            vars(owner).pop(name, None)

    def pop(self, name: str, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        member = self[name]
        del self[name]
        return member

    def update(self, members: Any = (), /, **more: Any) -> None:
        for name, member in dict(members, **more).items():
            self[name] = member

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def __reduce__(self) -> Any:
        # `dict` itself is a name that `load` refuses by default.
        return OrderedDict, (), None, None, iter(self.items())
