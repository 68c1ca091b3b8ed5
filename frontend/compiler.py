"""`compile` and its controls. They leave code as it is, since braze never traces Python."""

from __future__ import annotations

import functools
from typing import Any

from braze.compat.spellings import extend
from braze.nn.modules.module import Module


class OptimizedModule(Module):
    """What `compile` makes of a module. Its hooks are its own, and other attributes are the original's."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        del vars(self)["training"]
        self._modules["_orig_mod"] = module

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self._modules["_orig_mod"](*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        original = super().__getattr__("_orig_mod")
        return original if name == "_orig_mod" else getattr(original, name)

    def _is_own(self, name: str) -> bool:
        return name in ("_orig_mod", "forward") or name in vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_own(name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_own(name):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __reduce__(self) -> tuple[Any, ...]:
        # A call that PyTorch can make too.
        return compile, (self._orig_mod,)


def compile(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
    """Return a function as it is, since braze compiles everything, and a module in PyTorch's wrapper."""
    if model is None:
        return functools.partial(compile, disable=disable, **options)
    wraps = isinstance(model, Module) and not isinstance(model, OptimizedModule) and not disable
    return OptimizedModule(model) if wraps else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return disable if fn is None else fn


def is_compiling() -> bool:
    return False


def reset() -> None:
    """Do nothing: no compiled code is tied to a Python function."""


allow_in_graph, cudagraph_mark_step_begin = disable, reset
is_dynamo_compiling = is_exporting = is_compiling


extend(__name__)
