"""Launches that run ahead of the verdict of a check.

Each check has a ticket. The first to fail sets a word on the device, and from then on every kernel returns at
once, so no input is overwritten. When the host notices, it turns the results of the launches since then back
into pending nodes. From there the failure takes the course that it takes on the CPU.
"""

from __future__ import annotations

import contextlib
import copy
import ctypes
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any
from weakref import ref

from braze.backends import interrupts
from braze.ir.evaluator import StepFailed
from braze.runtime import completion, failures
from braze.runtime.cuda.driver import DISABLE_TIMING, Gpu
from braze.runtime.lazy import Node, this_thread
from braze.runtime.liveness import Key, scan, snapshot_of
from braze.runtime.locks import lock

# The words that checks write in the host's memory: the last ticket that passed, and the failure.
LAST_PASSED, FAILED, OFFENDER = range(3)
# Past so many calls in flight, or this share of the GPU's memory made by them, the host waits.
MOST_CALLS, MOST_SHARE = 1 << 14, 1 / 8

_state = attrgetter("signature", "numbers", "buffer")


@dataclass(slots=True)
class Flight:
    """Enough to make a launch's nodes again. It holds none of them, which would keep buffers from reuse."""

    tickets: range
    failure: Callable[[int, int], StepFailed]  # Takes the position of a check, and its offender.
    fresh_bytes: int
    operands: Sequence[Sequence[int]]
    nodes: list[ref[Node]]
    states: list[tuple[Any, ...]]
    previous: list[ref[Node] | None]
    sites: dict[int, Any]
    settling: bool = field(default_factory=lambda: completion.settling)
    when_undone: list[Callable[[], None]] = field(default_factory=list)


class Flights:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.status = int(gpu.call("cuMemAlloc", 8))
        gpu.call("cuMemsetD8Async", self.status, 0, 8, gpu.stream)
        self.mirror_address = gpu.pinned_memory(24)
        self.mirror = (ctypes.c_int64 * 3).from_address(self.mirror_address)
        self.mirror[:] = [0, 0, 0]
        self.latest_check = gpu.call("cuEventCreate", DISABLE_TIMING)
        self.most_bytes = MOST_SHARE * gpu.call("cuMemGetInfo")[1]
        self.next_ticket = 1
        self.airborne: deque[Flight] = deque()
        self.calls = self.bytes = 0
        gpu.reclaimers.append(self._wait)

    def depart(
        self,
        nodes: Sequence[Node],
        operands: Sequence[Sequence[int]],
        checks: int,
        failure: Callable[[int, int], StepFailed],
        fresh_bytes: int,
    ) -> None:
        """Note a launch that is about to start, if it has checks or follows one with no verdict yet."""
        self._land()
        if self.calls > MOST_CALLS or self.bytes > self.most_bytes:
            self.land_all()
        if checks or self.airborne:
            previous = [getattr(node, "previous", None) for node in nodes]
            sites = {p: x.site for p, x in enumerate(nodes if checks else ()) if hasattr(x, "site")}
            tickets = range(self.next_ticket, self.next_ticket + checks)
            self.next_ticket = tickets.stop
            references, states = [*map(ref, nodes)], [*map(_state, nodes)]
            self.airborne.append(
                Flight(tickets, failure, fresh_bytes, operands, references, states, previous, sites)
            )
            self.calls, self.bytes = self.calls + len(nodes), self.bytes + fresh_bytes
            this_thread.pending.flights = self

    def when_undone(self, action: Callable[[], None]) -> None:
        """Call `action` if a failure undoes all the writes of the latest launch."""
        with lock:
            if self.airborne:
                self.airborne[-1].when_undone.append(action)

    def _land(self) -> None:
        """Forget the launches that no check can call back any more."""
        while self.airborne and self.airborne[0].tickets.stop - 1 <= self.mirror[LAST_PASSED]:
            flight = self.airborne.popleft()
            self.calls, self.bytes = self.calls - len(flight.nodes), self.bytes - flight.fresh_bytes

    def _wait(self) -> None:
        with lock:
            if self.airborne:
                self.gpu.call("cuEventSynchronize", self.latest_check)
                self._land()

    def land_all(self) -> None:
        """Between launches, a check that has no verdict after the wait was cut short and never will."""
        with lock:
            self._wait()
            if not self.mirror[FAILED]:
                self.mirror[LAST_PASSED] = self.next_ticket - 1
                self._land()

    def confirm(self) -> None:
        """Wait for the verdict of every check so far, and raise if one has failed."""
        self.land_all()
        self.poll()

    def poll(self) -> None:
        """Raise if a check is known to have failed. It does not wait."""
        with lock:
            self._land()
            if self.mirror[FAILED]:
                raise self._recover()
            if not self.airborne:
                this_thread.pending.flights = None

    def _recover(self) -> Exception:
        gpu, pending = self.gpu, this_thread.pending
        with interrupts.deferred():
            gpu.synchronize()
            completion.finish()
            _, ticket, offender = self.mirror
            gpu.call("cuMemsetD8Async", self.status, 0, 8, gpu.stream)
            self._land()
            self.mirror[:] = [self.next_ticket - 1, 0, 0]
            completion.recalls += 1
            made: dict[int, Node] = {}
            # Those ahead of the failure have run, even if they follow one that was cut short.
            recalled = list(itertools.dropwhile(lambda x: ticket not in x.tickets, self.airborne))
            restored = [_restored(flight, made) for flight in recalled]
            flight, nodes = recalled[0], restored[0]
            failure = flight.failure(flight.tickets.index(ticket), offender)
            failures.blame(nodes[failure.origin], failure.error)
            error = nodes[failure.origin].signature.error
            self._land()
            pending.log[:0] = [ref(node) for node in made.values() if node.buffer is None]
            del made, restored
            nodes.clear()
            nodes, key = scan(pending.log, (), flight.settling, pending.extensions)
            assert error is not None
            with contextlib.suppress(type(error)):
                failures.propagate(nodes, snapshot_of(nodes, Key(*key)))
            for later in reversed(recalled) if flight.settling else ():
                for action in reversed(later.when_undone):
                    action()
        return copy.copy(error)


def _restored(flight: Flight, made: dict[int, Node]) -> list[Node]:
    """Return a launch's nodes as they were before it. `made` has those restored so far.

    A node has one weak reference, which stands for it even when it has died.
    """
    nodes: list[Node] = []
    for position, (reference, state) in enumerate(zip(flight.nodes, flight.states)):
        nodes.append(node := made.get(id(reference)) or reference() or Node())
        signature, numbers, buffer = state
        if id(reference) in made or (buffer is not None and reference() is not None):
            continue
        node.signature, node.numbers, node.buffer = signature, numbers, buffer
        node.operands = tuple([nodes[operand] for operand in flight.operands[position]])
        made[id(reference)] = node
        if signature.picks and not hasattr(node, "picks"):
            node.picks = [ref(Node())] * len(signature.picks)
        if signature.position is not None:
            node.operands[0].picks[signature.position] = ref(node)
        if position in flight.sites:
            node.site = flight.sites[position]
    for node, previous in zip(nodes, flight.previous):
        if previous is not None:
            node.previous = ref(made[id(previous)]) if id(previous) in made else previous
    return nodes
