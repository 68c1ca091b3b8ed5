"""Attach an observer of realizes, and meanwhile note the user's line of every call.

The notes are taken by constructors that the classes have only while someone observes.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from time import perf_counter
from types import CodeType
from typing import Any, Self
from weakref import ref

from braze.core.backward import engine
from braze.core.tensor.tape import Entry
from braze.runtime import realize
from braze.runtime.bounded import remember
from braze.runtime.callers import is_own, line_at
from braze.runtime.lazy import Node, this_thread
from braze.runtime.tracing import observers
from braze.runtime.tracing.observers import Observer, Overhead, Place


class _Differentiating(threading.local):
    entry: Entry | None = None


_current = _Differentiating()
_BACKWARD = engine.run_backward.__code__


def place_of(entry: Entry) -> Place:
    """Return the place of the calls that compute an entry's gradients."""
    if hasattr(entry, "site"):
        return Place(entry.site, True)
    return Place(entry.rule.call.first_site if hasattr(entry.rule, "call") else "", True, exact=False)


_places: dict[tuple[str, CodeType, int, bool], Place] = {}


def _place() -> Place:
    entry, frame, in_backward = _current.entry, sys._getframe(1), False
    while is_own(frame) and frame.f_back is not None:
        in_backward, frame = in_backward or frame.f_code is _BACKWARD, frame.f_back
    if in_backward and entry is not None:
        return place_of(entry)
    # Code objects from different files may be equal.
    key = (frame.f_code.co_filename, frame.f_code, frame.f_lasti, in_backward or entry is not None)
    return _places.get(key) or remember(_places, key, Place(line_at(key[1], key[2]), key[3]))


def _note_node(node: Node) -> None:
    began = perf_counter()
    node.place = _place()
    Overhead.seconds += perf_counter() - began


def _note_entry(entry: Entry) -> None:
    began = perf_counter()
    entry.site = _place().site
    Overhead.seconds += perf_counter() - began


class Watcher(Observer):
    """An observer that may watch backward passes too."""

    def differentiated(self, entry: Entry, gradients: Sequence[Any]) -> None:
        """`gradients` are those of the entry's edges: nodes, tensors or None."""

    def failed(self, entry: Entry, error: Exception) -> None:
        """Computing an entry's gradients has raised an error."""

    def attach(self) -> None:
        with realize.lock:
            if self in observers.active():
                raise RuntimeError(f"this {type(self).__name__} is already active")
            if not observers.active():
                Node.__init__, Entry.__init__ = _note_node, _note_entry  # type: ignore[method-assign, assignment]
                engine.traced_step = _step
            observers.add(self)

    def detach(self) -> None:
        with realize.lock:
            observers.remove(self)
            if not observers.active():
                del Node.__init__, Entry.__init__
                engine.traced_step = None


class Block(Watcher):
    """A watcher of a `with` block, at whose end what is pending is computed, so that it is seen too."""

    def __enter__(self) -> Self:
        self.attach()
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        try:
            if error_type is None:
                compute_pending()
        finally:
            self.detach()


def _step(entry: Entry, gradient: Any, create_graph: bool) -> Sequence[Any]:
    watchers = [observer for observer in observers.active() if isinstance(observer, Watcher)]
    outer, _current.entry = _current.entry, entry
    try:
        gradients = engine.step(entry, gradient, create_graph)
    except Exception as error:
        for watcher in watchers:
            watcher.failed(entry, error)
        raise
    finally:
        _current.entry = outer
    for watcher in watchers:
        watcher.differentiated(entry, gradients)
    return gradients


def compute_pending() -> None:
    """Compute all that this thread's live tensors wait for. Settling would leave large cheap values."""
    pending = this_thread.pending
    waiting = [*pending.passed_over, *pending.log]
    realize.settle()
    if last := _last_of(waiting):
        realize.realize(last)


def _last_of(references: Sequence[ref[Node]]) -> list[Node]:
    """Return the nodes that are still pending and that none of the others needs."""
    alive = [node for reference in references if (node := reference()) is not None]
    needed = {operand for node in alive for operand in node.operands}
    return [x for x in dict.fromkeys(alive) if not (x in needed or x.signature.stored or x.signature.picks)]
