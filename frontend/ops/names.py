"""The ways in to named dimensions, which load `braze.named` when first used."""

from __future__ import annotations

import importlib
from typing import Any

from braze.registry import attribute, method
from braze.tensors import Tensor


@attribute
def names(self: Tensor) -> tuple[str | None, ...]:
    return (None,) * self.ndim


@method
def has_names(self: Tensor) -> bool:
    return any(self.names)


def _define(name: str) -> None:
    def forward(self: Tensor, /, *arguments: Any, **options: Any) -> Any:
        return getattr(importlib.import_module("braze.named"), name)(self, *arguments, **options)

    setattr(Tensor, name, forward)


for _name in ("align_as", "align_to", "refine_names", "rename", "rename_"):
    _define(_name)
