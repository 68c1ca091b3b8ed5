"""Anomaly detection: read each gradient as the backward pass makes it, and stop at the first NaN."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from braze.autograd.tape import Edge, Entry, Output
from braze.tensors import Tensor

enabled = False


def is_anomaly_enabled() -> bool:
    return enabled


class set_detect_anomaly:
    """Switch detection at once; as a context manager, switch it back on exit."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        global enabled
        self.before, enabled = enabled, mode and check_nan

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        global enabled
        enabled = self.before


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    with set_detect_anomaly(True, check_nan):
        yield


def _check(readers: set[str], gradient: Tensor) -> None:
    if gradient.isnan().any():
        raise RuntimeError(f"the gradient function of {' or '.join(sorted(readers))} returned nan values")


@contextlib.contextmanager
def watching(roots: Sequence[Edge]) -> Iterator[None]:
    """Check, for the length of a block, every gradient that flows from `roots`."""
    readers: dict[Edge, set[str]] = defaultdict(set)
    seen: set[Edge] = set()
    stack = list(roots)
    while stack:
        edge = stack.pop()
        entry = edge.entry if isinstance(edge, Output) else edge
        if isinstance(entry, Entry) and entry not in seen:
            seen.add(entry)
            stack += entry.edges
            for source in entry.edges:
                readers[source].add(entry.rule.name)
    key = object()
    tables: list[dict[Any, Any]] = []
    for edge, names in readers.items():
        edge.hooks = {} if edge.hooks is None else edge.hooks
        edge.hooks[key] = functools.partial(_check, names)
        tables.append(edge.hooks)
    try:
        yield
    finally:
        for table in tables:
            del table[key]
