"""Bounded caches in plain dictionaries, whose lookups are the quickest that Python has."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from typing import TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")


def remember(cache: dict[Key, Entry], key: Key, entry: Entry, limit: int = 1024) -> Entry:
    """Add an entry and return it. At the limit, the oldest make room."""
    if len(cache) >= limit:
        with contextlib.suppress(RuntimeError):  # Another thread changed it, and has made room.
            # Several at once, since finding a dictionary's first key passes over all that have been removed.
            for oldest in list(itertools.islice(cache, limit // 16 + 1)):
                cache.pop(oldest, None)
    cache[key] = entry
    return entry


class Weighed(dict[Key, Entry]):
    """A cache whose entries' weights, in bytes, stay within a budget. Its users need a lock."""

    def __init__(self, budget: int) -> None:
        self.budget, self.weight = budget, 0
        self.weights: dict[Key, int] = {}
        self.oldest_first: deque[Key] = deque()

    def add(self, key: Key, entry: Entry, weight: int) -> bool:
        """Put an entry in, or make it heavier. Return whether others had to go."""
        if key not in self.weights:
            self.oldest_first.append(key)
        self[key], self.weights[key] = entry, self.weights.get(key, 0) + weight
        self.weight += weight
        crowded = self.weight > self.budget
        while self.weight > self.budget and len(self) > 1:
            if (oldest := self.oldest_first.popleft()) == key:
                self.oldest_first.append(oldest)
            else:
                self.weight -= self.weights.pop(oldest)
                del self[oldest]
        return crowded

    def clear(self) -> None:
        super().clear()
        self.weights.clear()
        self.oldest_first.clear()
        self.weight = 0
