"""A tensor's shape, as users see it."""

from __future__ import annotations

import math
from typing import Any

from braze.core.tensor.pickled_names import shared_with_torch


@shared_with_torch
class Size(tuple[int, ...]):
    __slots__ = ()
    __module__ = "braze"

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: tuple[int, ...]) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: Any) -> Size:
        return Size(tuple.__mul__(self, times))

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (tuple(self),)

    def __repr__(self) -> str:
        return f"{Size.__module__}.Size({list(self)})"
