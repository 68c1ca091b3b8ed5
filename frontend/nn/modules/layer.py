"""What the built-in layers share."""

from __future__ import annotations

from typing import Any

import braze
from braze.nn import functional as F
from braze.nn.modules.module import Module
from braze.nn.parameter import Parameter


class Layer(Module):
    """A module whose settings become attributes, and whose repr is the template `_shown` over them."""

    _shown = ""
    _function: str

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        for name, setting in settings.items():
            setattr(self, name, setting)

    def _operation(self) -> Any:
        """Return what `nn.functional` has under the name `_function` now, since programs replace it."""
        return getattr(F, type(self)._function)

    def _allocate(self, name: str, shape: Any, device: Any, dtype: Any, present: bool = True) -> None:
        """Register a parameter that `reset_parameters` will fill, or None in its place."""
        tensor = Parameter(braze.empty(shape, device=device, dtype=dtype)) if present else None
        self.register_parameter(name, tensor)

    def extra_repr(self) -> str:
        settings = vars(self)
        shown = self._shown.format(**settings, has_bias=getattr(self, "bias", None) is not None)
        if settings.get("inplace") and "inplace" not in shown:
            return f"{shown}, inplace=True" if shown else "inplace=True"
        return shown
