"""The ways in to named dimensions, which load `braze.compat.named` when first used."""

from __future__ import annotations

import importlib
from typing import Any

from braze.core.recording.registry import attach, attribute, described, method
from braze.core.tensor.tensors import Tensor


@attribute
def names(self: Tensor) -> tuple[str | None, ...]:
    """Each dimension's name, or None."""
    return vars(self).get("_names") or (None,) * self.ndim


@method
def has_names(self: Tensor) -> bool:
    """Say whether any dimension has a name."""
    return any(self.names)


def _define(name: str, summary: str) -> None:
    def forward(self: Tensor, /, *arguments: Any, **options: Any) -> Tensor:
        return getattr(importlib.import_module("braze.compat.named"), name)(self, *arguments, **options)

    attach(**{name: described(summary)(forward)})


_define("align_as", "Order the dimensions by the names of another tensor's.")
_define("align_to", "Order the dimensions by these names, adding one of size 1 for each new name.")
_define("refine_names", "Name the dimensions that have no name yet.")
_define("rename", "Return a view whose dimensions have other names.")
_define("rename_", "Change the dimensions' names.")
