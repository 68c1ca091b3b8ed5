"""Controls for `compile`. They leave code as it is, since braze never traces Python."""

from __future__ import annotations

from typing import Any


def compile(model: Any = None, **options: Any) -> Any:
    """Return the model itself, since braze compiles everything."""
    return compile if model is None else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return disable if fn is None else fn


def is_compiling() -> bool:
    return False


def reset() -> None:
    """Do nothing: no compiled code is tied to a Python function."""


allow_in_graph, cudagraph_mark_step_begin = disable, reset
is_dynamo_compiling = is_exporting = is_compiling
