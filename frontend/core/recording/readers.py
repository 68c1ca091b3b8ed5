"""Read plain arguments with no loop over them: each combination of their types gets a function of its own.

A reader turns arguments into a *shortcut*, the key of their call, and applies the call that it finds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from braze.core.recording.overriding import PLAIN_TENSORS
from braze.core.recording.roles import OPERAND, TENSOR
from braze.core.tensor.size import Size
from braze.ir import dtypes

# A reader that finds no call, or arguments that are not plain, leaves them to `general`.
SOURCE = """
def read(arguments, options):
    [{names}] = {given}
    if not ({conditions}):
        return general(arguments, options)
    key, tensors = ({key},), ({tensors})
    if (call := find(key) or resized(key, tensors)) is None:
        return general(arguments, options, key)
    return apply(call, tensors, ({numbers}))
"""


def _listed(items: Sequence[Any]) -> tuple[list[Any], list[Any]] | None:
    """Return a list's part of the key and its tensors, if it holds only plain tensors and None."""
    key: list[Any] = [(list, len(items))]
    tensors = []
    for item in items:
        if type(item) in PLAIN_TENSORS:
            key.append(item._layout)
            tensors.append(item)
        elif item is None:
            key.append(None)
        else:
            return None
    return key, tensors


def reader_for(
    kinds: Sequence[type], roles: Sequence[str], keywords: Sequence[str], helpers: Mapping[str, Any]
) -> Callable[..., Any] | None:
    """Return None if such arguments are never plain. The last of them are passed under `keywords`."""
    names = [f"x{position}" for position in range(len(kinds))]
    key, conditions, tensors, numbers = [str(len(keywords)), "*keywords"][: 1 + bool(keywords)], [], "", ""
    for name, kind, role in zip(names, kinds, roles):
        if kind in PLAIN_TENSORS and role in (TENSOR, OPERAND):
            key.append(f"{name}._layout")
            tensors += f"{name}, "
        elif kind is type(None):
            key.append("None")
        elif role is OPERAND and kind in (int, float, bool):
            key.append(kind.__name__)
            conditions += [f"{-1 << 63} <= {name} < {1 << 63}"] * (kind is int)
            numbers += f"{name}, "
        elif role is TENSOR and kind in (list, tuple):
            conditions.append(f"({name} := listed({name}))")
            key.append(f"*{name}[0]")
            tensors += f"*{name}[1], "
        elif role in (TENSOR, OPERAND):
            return None
        elif kind in (int, str, dtypes.dtype):
            key.append(name)
        elif kind in (bool, float):  # As keys 1, 1.0 and True are equal, and so are 0.0 and -0.0.
            key.append(f"(bool, {name})" if kind is bool else f"(float, {name} or repr({name}))")
        elif kind in (list, tuple, Size):
            conditions.append(f"only_ints(map(type, {name}))")
            key.append(name if kind is tuple else f"(*{name},)")
        else:
            return None
    source = SOURCE.format(
        names=", ".join(names),
        given="*arguments, *options.values()" if keywords else "arguments",
        conditions=" and ".join(conditions) or True,
        key=", ".join(key),
        tensors=tensors,
        numbers=numbers,
    )
    # Its module's name marks its frames as braze's own.
    scope = {"__name__": __name__, "keywords": tuple(keywords), "listed": _listed, **helpers}
    scope["only_ints"] = frozenset([int]).issuperset
    exec(compile(source, f"<{__name__}>", "exec"), scope)
    reader: Callable[..., Any] = scope["read"]
    return reader
