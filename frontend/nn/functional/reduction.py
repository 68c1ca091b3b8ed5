"""What the losses share: their precision, and the `reduction` argument."""

from __future__ import annotations

import functools

from braze.core.recording.composite import composite
from braze.ir import Value, dtypes
from braze.nn.functional.common import floating

loss = functools.partial(composite, autocast="float32")
Flag = bool | None


def chosen_reduction(size_average: Flag, reduce: Flag, reduction: str) -> str:
    """Let the two older flags, if either is given, override `reduction`."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def reduced(losses: Value, reduction: str, dtype: dtypes.dtype) -> Value:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    if reduction == "mean":
        return floating(losses).mean().to(dtype)
    return (losses if reduction == "none" else losses.sum()).to(dtype)
