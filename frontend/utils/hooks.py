"""Storing a hook in a table, and the handle that takes it out again."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

Table = dict[Any, Any]
_SUCCESSORS = object()


def _reference(table: Table) -> Callable[[], Table | None]:
    # A plain dict cannot be referred to weakly.
    return (lambda: table) if type(table) is dict else weakref.ref(table)


class RemovableHandle:
    """Removes what is stored under its `id`, from a table of hooks and from the tables of their options."""

    next_id = 0

    def __init__(self, hooks_dict: Table, *more: Table, extra_dict: Any = None) -> None:
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or ()
        self._refer_to(hooks_dict, *more, *extras)
        self.id: Any = RemovableHandle.next_id
        # A table that was unpickled has the numbers of another process.
        while self.id in hooks_dict:
            self.id += 1
        RemovableHandle.next_id = self.id + 1

    def _refer_to(self, hooks: Table, *extras: Table) -> None:
        self.hooks_dict_ref, self.extra_dict_ref = _reference(hooks), tuple(map(_reference, extras))

    @property
    def holders(self) -> tuple[Table, ...]:
        """The tables that still exist."""
        tables = [reference() for reference in (self.hooks_dict_ref, *self.extra_dict_ref)]
        found = [table for table in tables if table is not None]
        return tuple(holder for table in found for holder in table.get(_SUCCESSORS, (table,)))

    def remove(self) -> None:
        for table in self.holders:
            table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> tuple[Any, ...]:
        hooks, *extras = self.holders or (OrderedDict(),)
        return hooks, self.id, tuple(extras)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):  # As braze 0.1 wrote it.
            state = state["holders"][0], state["id"], state["holders"][1:]
        hooks, self.id, *rest = state
        tables = [hooks, *(rest and rest[0] or ())]
        self._refer_to(*[OrderedDict() if table is None else table for table in tables])
        if isinstance(self.id, int):
            RemovableHandle.next_id = max(RemovableHandle.next_id, self.id + 1)


def add_hook(
    hooks: Table, hook: Callable[..., Any], prepend: bool = False, *marked: Table
) -> RemovableHandle:
    """Store a hook, and note its key in each of the `marked` option tables."""
    handle = RemovableHandle(hooks, *marked)
    hooks[handle.id] = hook
    for table in marked:
        table[handle.id] = True
    for key in list(hooks)[:-1] if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle


def hand_over(retired: Table, *successors: Table) -> None:
    """Send the handles of a table that is no longer read to those that took over its entries."""
    retired.clear()
    retired[_SUCCESSORS] = successors
