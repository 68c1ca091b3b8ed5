"""The type of `__version__`: a string that compares as a version, by the rules of PEP 440."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from braze.core.tensor.pickled_names import shared_with_torch

_PATTERN = (
    r"v?(?:(?P<epoch>\d+)!)?(?P<release>\d+(?:\.\d+)*)"
    r"(?:[-_.]?(?P<stage>alpha|a|beta|b|preview|pre|c|rc)[-_.]?(?P<candidate>\d*))?"
    r"(?:(?:-(?=\d)|[-_.]?(?:post|rev|r)[-_.]?)(?P<post>\d*))?"
    r"(?:[-_.]?dev[-_.]?(?P<development>\d*))?"
    r"(?:\+(?P<local>[a-z0-9]+(?:[-_.][a-z0-9]+)*))?"
)
_FINAL = 3


def _rank(text: str) -> tuple[Any, ...] | None:
    """Return what a version sorts by, or None if the text is not one."""
    parts = re.fullmatch(_PATTERN, text.strip().lower())
    if parts is None:
        return None
    release = [int(number) for number in parts["release"].split(".")]
    while release and not release[-1]:
        release.pop()
    post = -1 if parts["post"] is None else int(parts["post"] or 0)
    development = math.inf if parts["development"] is None else int(parts["development"] or 0)
    if parts["stage"]:
        stage = {"a": 0, "b": 1}.get(parts["stage"][0], 2), int(parts["candidate"] or 0)
    else:
        # 2.0.dev1 comes before even 2.0a1.
        stage = -1 if post < 0 and development < math.inf else _FINAL, 0
    words = re.findall("[a-z0-9]+", parts["local"] or "")
    local = [(int(word), "") if word.isdigit() else (-1, word) for word in words]
    return int(parts["epoch"] or 0), release, stage, post, development, local


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: Any) -> Any:
        if isinstance(other, str):
            text = other
        elif isinstance(other, Iterable):
            text = ".".join(map(str, other))
        else:
            return NotImplemented
        ranks = _rank(self), _rank(text)
        return getattr(str, f"__{compare.__name__}__")(self, other) if None in ranks else compare(*ranks)

    return method


@shared_with_torch
class TorchVersion(str):
    """Compares with strings and with tuples of numbers. Other text compares as text."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__ = _comparison(operator.eq)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


def __getattr__(name: str) -> Any:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import braze

    return braze.__version__
