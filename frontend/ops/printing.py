"""A tensor as text, laid out as PyTorch lays it out."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.recording.registry import method, publish
from braze.core.tensor.levels import wrapping
from braze.core.tensor.pickled_names import own_module
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes

PREFIX = "tensor("


@dataclasses.dataclass
class Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


PROFILES = {"default": Options(), "short": Options(2, edgeitems=2), "full": Options(threshold=math.inf)}
_options = Options()


@publish(method=False)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how many digits and elements a printed tensor shows."""
    global _options
    if profile is not None and profile not in PROFILES:
        raise ValueError(f"set_printoptions: the profile must be one of {list(PROFILES)}, not {profile!r}")
    given: Any = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = dataclasses.replace(PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


def _number_format(values: Any, floating: bool) -> tuple[Callable[[Any], str], int]:
    """Choose one notation for all the numbers shown. Return it, and their width."""
    if not floating:
        return str, max((len(str(value)) for value in values.ravel().tolist()), default=1)
    telling = values[np.isfinite(values) & (values != 0)]
    sizes, whole = np.abs(telling), bool((telling == np.ceil(telling)).all())
    scientific = _options.sci_mode
    if not sizes.size:
        scientific = False
    elif scientific is None:
        scientific = sizes.max() > min(1000 * float(sizes.min()), 1e8) or sizes.min() < 1e-4
    pattern = f".{_options.precision}e" if scientific else "#.0f" if whole else f".{_options.precision}f"
    width = max((len(format(value, pattern)) for value in telling.tolist()), default=1)
    return lambda value: format(value, pattern), width


def _complex_format(values: Any) -> tuple[Callable[[Any], str], int]:
    """Each part has a notation of its own, and only the real ones line up."""
    (real, width), (imag, more) = (
        _number_format(x.astype(np.float64), True) for x in (values.real, values.imag)
    )

    def written(value: complex) -> str:
        second = imag(value.imag)
        return f"{real(value.real).rjust(width)}{'+' * (second[0] != '-')}{second}j"

    return written, width + more + 1


def _elements(tensor: Tensor, indent: int) -> str:
    values, edge = host_memory.read(tensor), _options.edgeitems
    elided = [tensor.numel() > _options.threshold and extent > 2 * edge for extent in tensor.shape]
    if any(elided):
        shown = [np.r_[:edge, n - edge : n] if cut else np.arange(n) for n, cut in zip(tensor.shape, elided)]
        values = values[np.ix_(*shown)]
    floating = tensor.dtype.is_floating_point
    values = values.astype(np.float64) if floating else values
    written, width = _complex_format(values) if tensor.dtype.is_complex else _number_format(values, floating)

    def block(items: Any, dim: int) -> str:
        remaining, margin = tensor.ndim - dim, " " * (indent + dim + 1)
        if not remaining:
            return written(items).rjust(0 if tensor.dtype.is_complex else width)
        parts = [block(item, dim + 1) for item in items]
        if elided[dim]:
            parts.insert(edge, " ..." if remaining == 1 and edge else "...")
        if remaining == 1:
            across = max(1, (_options.linewidth - indent - dim) // (width + 2))
            parts = [", ".join(parts[start : start + across]) for start in range(0, len(parts), across)]
        return "[" + ("," + "\n" * max(remaining - 1, 1) + margin).join(parts) + "]"

    return block(values.tolist(), 0)


def describe(tensor: Tensor, *more_notes: str) -> str:
    if (found := wrapping(tensor._cell)) is not None:
        return found.described(tensor, describe, more_notes)
    prefix = (
        PREFIX
        if type(tensor) is Tensor or own_module(type(tensor)) is not None
        else f"{type(tensor).__name__}("
    )
    notes = [] if tensor._layout.device == "cpu" else [f"device='{tensor.device}'"]
    implied = [dtypes.default_float(), *([dtypes.int64, dtypes.bool_] if tensor.numel() else [])]
    implied += [dtypes.promote_types(implied[0], dtypes.complex64)] * bool(tensor.numel())
    if tensor.is_meta or (not tensor.numel() and tensor.ndim != 1):
        notes.append(f"size={tuple(tensor.shape)}")
    if tensor.dtype not in implied:
        notes.append(f"dtype={tensor.dtype}")
    text = prefix + ("..." if tensor.is_meta else _elements(tensor, len(prefix)) if tensor.numel() else "[]")
    return with_notes(text, [*notes, *history_notes(tensor), *more_notes], len(prefix))


def history_notes(tensor: Tensor) -> list[str]:
    if tensor.grad_fn is not None:
        return [f"grad_fn=<{type(tensor.grad_fn).__name__}>"]
    return ["requires_grad=True"] * tensor.requires_grad


def with_notes(text: str, notes: list[str], indent: int, new_line: bool = False) -> str:
    column = _options.linewidth if new_line else len(text) - text.rfind("\n") + 1
    for note in notes:
        wraps = column + len(note) + 2 > _options.linewidth
        text += (",\n" + " " * indent if wraps else ", ") + note
        column = len(note) + (indent if wraps else column + 2)
    return text + ")"


@method
def __repr__(self: Tensor) -> str:
    return describe(self)
