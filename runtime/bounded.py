"""Bounded caches in plain dictionaries, whose lookups are the quickest that Python has."""

from __future__ import annotations

import contextlib
from typing import TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")


def remember(cache: dict[Key, Entry], key: Key, entry: Entry, limit: int = 1024) -> Entry:
    """Add an entry and return it. At the limit, the oldest makes room."""
    if len(cache) >= limit:
        with contextlib.suppress(RuntimeError):  # Another thread changed it, and has made room.
            cache.pop(next(iter(cache)), None)
    cache[key] = entry
    return entry
