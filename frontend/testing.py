"""Assertions for tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes

# Relative and absolute. Other types must match exactly.
TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def _pairs(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Yield the items that stand in the same place in two nests of containers."""
    both, place = (actual, expected), f" at item {path}" * bool(path)
    if all(isinstance(side, Mapping) for side in both):
        if odd := set(actual) ^ set(expected):
            raise AssertionError(f"The keys of the mappings do not match{place}: only one has {odd}")
        keys = list(expected)
    elif all(isinstance(side, Sequence) and not isinstance(side, str) for side in both):
        if len(actual) != len(expected):
            raise AssertionError(
                f"The length of the sequences mismatch{place}: {len(actual)} != {len(expected)}"
            )
        keys = list(range(len(expected)))
    else:
        if actual is not None or expected is not None:
            yield actual, expected, path
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    both = (actual, expected)
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if related and (allow_subclasses or type(actual) is type(expected)) and isinstance(actual, Tensor):
        return both
    scalars = all(isinstance(side, (int, float, complex, np.number, np.bool_)) for side in both)
    if scalars or (related and isinstance(actual, np.ndarray)):
        return host_memory.from_array(np.asarray(actual)), host_memory.from_array(np.asarray(expected))
    raise TypeError(f"assert_close cannot compare a {type(actual).__name__} with a {type(expected).__name__}")


def _difference(actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    """Describe how two tensors' values differ, if by more than the tolerances."""
    exact = host_memory.read(actual), host_memory.read(expected)
    got, wanted = (side.astype(np.complex128 if side.dtype.kind == "c" else np.float64) for side in exact)
    if rtol or atol or actual.dtype.is_inexact:
        bad = ~np.isclose(got, wanted, rtol, atol, equal_nan)
    else:
        bad = exact[0] != exact[1]
    if not bad.any():
        return None
    noun, verb = "Tensor-likes" if actual.ndim else "Scalars", "close" if rtol or atol else "equal"
    lines = [f"{noun} are not {verb}!", ""]
    if actual.ndim:
        lines.append(f"Mismatched elements: {bad.sum()} / {bad.size} ({bad.mean():.1%})")
    else:
        lines.append(f"Expected {expected.item()} but got {actual.item()}.")
    with np.errstate(all="ignore"):
        absolute = np.where(bad, np.abs(got - wanted), 0)
        relative = np.where(bad, absolute / np.abs(wanted), 0)
    for kind, gaps, allowed in (("absolute", absolute, atol), ("relative", relative, rtol)):
        worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        lines.append(f"Greatest {kind} difference: {gaps[worst]} at index {worst} (up to {allowed} allowed)")
    return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert that `|actual - expected| <= atol + rtol * |expected|`, through any nest of containers."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close takes both rtol and atol, or neither")
    checked = ["shape"] + ["device"] * check_device + ["dtype"] * check_dtype + ["stride"] * check_stride
    for left, right, path in _pairs(actual, expected):
        pair = _tensors(left, right, allow_subclasses)
        complaint = None
        for name in checked:
            got, wanted = (x.stride() if name == "stride" else getattr(x, name) for x in pair)
            if complaint is None and got != wanted:
                complaint = f"The values for attribute '{name}' do not match: {got} != {wanted}."
        loosest = max(TOLERANCES.get(tensor.dtype.to_real(), (0.0, 0.0)) for tensor in pair)
        tolerances = loosest if rtol is None or atol is None else (rtol, atol)
        if complaint := complaint or _difference(*pair, *tolerances, equal_nan):
            complaint += f"\n\nThe failure occurred for item {path}" * bool(path)
            raise AssertionError(
                complaint if msg is None else msg if isinstance(msg, str) else msg(complaint)
            )
