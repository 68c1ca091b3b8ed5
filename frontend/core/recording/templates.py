"""What tracing a call has shown, kept over symbolic sizes, so that a new size needs no tracing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from braze.ir import Index
from braze.ir.patterns import Matcher, Pattern
from braze.runtime.bounded import remember
from braze.runtime.plans import pipeline

# A trace over symbols costs as much as several plain ones, so it waits until this many have been needed.
PLAIN_TRACES = 3
# A body that fixes its sizes, or cannot take symbols, gains nothing from more templates.
MOST_TEMPLATES = 24
FAMILIES = 4096

# Takes sizes. Returns facts that do not depend on them, and nested tuples of indices that do.
Trace: TypeAlias = Callable[[Sequence[Index]], tuple[Any, Any]]


class _Family(list[tuple[Any, Matcher]]):
    traces = 0


_families: dict[Hashable, _Family] = {}


def traced(key: Hashable, sizes: tuple[int, ...], trace: Trace) -> tuple[Any, Any, Matcher | None]:
    """Return `trace(sizes)`, and the template that gave it. Trace only if none under `key` holds."""
    if (family := _families.get(key)) is None:
        family = remember(_families, key, _Family(), FAMILIES)
    for facts, match in family:
        if (indices := match(sizes)) is not None:
            return facts, indices, match
    result = trace(sizes)  # Its errors speak of the user's own sizes.
    family.traces += 1
    if PLAIN_TRACES <= family.traces < PLAIN_TRACES + MOST_TEMPLATES:
        pattern = Pattern.of_all(sizes)
        try:
            facts, indices = pattern.settled(trace)
        except (TypeError, AttributeError):  # A user's composite may do with a size what only an int allows.
            if pipeline().verifying:
                raise
        else:
            family.append((facts, pattern.matcher(indices)))
    return *result, None
