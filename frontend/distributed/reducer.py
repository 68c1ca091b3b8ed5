"""Average gradients during the backward pass.

Parameters are grouped into buckets, last layer first. As soon as the tape has given a bucket all its
gradients, they are computed straight into one flat buffer, and its reduction starts while the tape goes on.
Each `.grad` becomes a pending slice of that buffer, so the optimizer's kernels read it where it lies.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from weakref import ref

import numpy as np

from braze.autograd import api
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Edge, Entry, Leaf, Output, next_rank, parents_of
from braze.core.tensor.tensors import Tensor
from braze.distributed.groups import ProcessGroup
from braze.distributed.replicas import runs
from braze.distributed.transfers import Transfer, described, overwrite, packed, parts, reducible
from braze.nn.modules.module import Module

# Only the last bucket's reduction cannot overlap with the backward pass, so smaller ones hide more of it.
BUCKET_MEGABYTES = 4.0

# Leaves that follow one entry of the tape still need ranks of their own.
_fractions = (step / 65536 for _ in itertools.count() for step in range(1, 65536))


def _last_users(roots: Sequence[Edge]) -> dict[Edge, int]:
    """Return each edge behind `roots`, with the rank of the last entry that sends it a gradient."""
    found: dict[Edge, int] = {root: root.rank for root in roots}
    stack = list(found)
    while stack:
        edge = stack.pop()
        for parent in parents_of(edge):
            if parent not in found:
                stack.append(parent)
            found[parent] = max(found.get(parent, edge.rank), edge.rank)
    return found


def _takes_hooks(edge: Edge) -> bool:
    return type(edge) is Output or (type(edge) is Entry and edge.rule.result_count == 1)


def _notify(reducer: ref[Reducer], position: int, parameter: Tensor) -> None:
    if (alive := reducer()) is not None:
        alive.arrived(position)


class Reducer:
    def __init__(
        self, module: Module, group: ProcessGroup, serial: int, megabytes: float | None, allows_unused: bool
    ) -> None:
        self.group, self.serial, self.allows_unused = group, serial, allows_unused
        named = [pair for pair in module.named_parameters() if pair[1].requires_grad][::-1]
        self.names = [name for name, _ in named]
        self.parameters: list[Tensor] = [parameter for _, parameter in named]
        self.buckets = runs(self.parameters, (BUCKET_MEGABYTES if megabytes is None else megabytes) * 2**20)
        self.bucket_of = {position: number for number, own in enumerate(self.buckets) for position in own}
        for position, parameter in enumerate(self.parameters):
            parameter.register_post_accumulate_grad_hook(functools.partial(_notify, ref(self), position))
        self.used: set[int] = set()  # Since the last reduction, so passes under `no_sync` count.
        self.forward_ranks = range(0)  # Of the tape entries that the latest forward pass made.
        self.missing: list[set[int]] = []  # What each bucket still needs, during a backward pass.
        self.stops: list[Edge] = []  # Where that pass can pause for a bucket to leave, in order.
        # Holding a bucket tells a realize that copying gradients out of it would free nothing.
        self.transfers: list[Transfer] = []

    @contextlib.contextmanager
    def forward_pass(self, synchronized: bool) -> Iterator[None]:
        """Span a forward pass. If it is `synchronized`, the backward pass that follows is averaged."""
        if not modes.grad_enabled or self.missing:  # The second is a pass that a checkpoint repeats.
            yield
            return
        self.transfers, first = [], next_rank()
        yield
        self.forward_ranks = range(first, next_rank(), -1)
        if synchronized and ref(self) not in api.watchers:
            api.watchers.append(ref(self))

    @contextlib.contextmanager
    def watch(self, roots: Sequence[Edge]) -> Iterator[None]:
        """Span one backward pass, which may turn out not to concern this model."""
        last_users = _last_users(roots)
        leaves = {
            x._edge: x._edge.rank for x in self.parameters if type(x._edge) is Leaf and x._edge in last_users
        }
        # The tape leaves its leaves for last. These must instead follow the entries that feed them.
        for leaf in leaves:
            leaf.rank = last_users[leaf] + next(_fractions)  # type: ignore[assignment]
        # A model that used none of its parameters on this rank must still take part.
        unused_whole = not leaves and any(
            edge.rank in self.forward_ranks for edge in last_users if type(edge) is Entry
        )
        self.stops = sorted(filter(_takes_hooks, last_users), key=attrgetter("rank"))
        self.missing = [set(bucket) for bucket in self.buckets]
        try:
            yield
            if unused_whole or sum(map(len, self.missing)) < len(self.parameters):
                self._finish()
            else:
                api.watchers.append(ref(self))
        finally:
            for stop in self.stops:
                if stop.hooks:
                    stop.hooks.pop(self, None)
            self.missing, self.stops = [], []
            for leaf, rank in leaves.items():
                leaf.rank = rank

    def arrived(self, position: int) -> None:
        self.used.add(position)
        if not self.missing:
            return
        if self.bucket_of[position] < len(self.transfers):
            raise RuntimeError(
                f"DistributedDataParallel: {self.names[position]} got another gradient after its bucket had "
                "left, from a backward pass nested in this one"
            )
        missing, leaf = self.missing[self.bucket_of[position]], self.parameters[position]._edge
        missing.discard(position)
        if not missing and leaf is not None:
            # The engine still holds this gradient, which would give it a buffer outside the bucket.
            following = bisect.bisect(self.stops, leaf.rank, key=attrgetter("rank"))
            for stop in self.stops[following : following + 1]:
                stop.hooks = {} if stop.hooks is None else stop.hooks
                stop.hooks[self] = self._start_those_ready

    def _start_those_ready(self, gradient: Tensor) -> None:
        # Buckets leave in one order on every rank, however their gradients arrive.
        while len(self.transfers) < len(self.buckets) and not self.missing[len(self.transfers)]:
            self._start_next()

    def _start_next(self) -> None:
        number = len(self.transfers)
        members = [self.parameters[position] for position in self.buckets[number]]
        flat = packed(
            [x.new_zeros(x.shape) if x._grad is None else x._grad for x in members],
            reducible(members[0].dtype),
        )
        # A gradient that a tensor still held would be given a buffer of its own as well.
        self._deliver(number, parts(flat, None, members), self.used)
        details = (
            f" of model {self.serial}'s gradients, bucket {number}: {described(members[0], flat.numel())}"
        )
        self.transfers.append(Transfer(self.group, "all_reduce", details, flat, flat, "sum"))
        self._deliver_average(number, self.used)

    def _deliver_average(self, number: int, chosen: set[int]) -> None:
        members = [self.parameters[position] for position in self.buckets[number]]
        self._deliver(number, self.transfers[number].results(members, self.group.size()), chosen)

    def _deliver(self, number: int, gradients: Sequence[Tensor], chosen: set[int]) -> None:
        for position, gradient in zip(self.buckets[number], gradients):
            parameter = self.parameters[position]
            if position not in chosen:
                continue
            if parameter._grad is None:
                parameter._grad = gradient
            else:
                overwrite([parameter._grad], [gradient])

    def _finish(self) -> None:
        unused = set(range(len(self.parameters))) - self.used
        if unused and not self.allows_unused:
            names = ", ".join(self.names[position] for position in sorted(unused, reverse=True))
            raise RuntimeError(
                f"DistributedDataParallel: {names} got no gradient on rank {self.group.rank()}; "
                "pass find_unused_parameters=True if that is intended"
            )
        while len(self.transfers) < len(self.buckets):
            self._start_next()
        # A realize would copy out the slices that an earlier one passed over, so they are made anew.
        for number in range(len(self.buckets) - 1):
            self._deliver_average(number, self.used)
        if self.allows_unused:
            self._deliver_those_used_elsewhere(unused)
        self.used = set()

    def _deliver_those_used_elsewhere(self, unused: set[int]) -> None:
        """A parameter that no rank used keeps the gradient it had, so that optimizers pass it over."""
        channel = self.group.channel
        flags = np.array([position not in unused for position in range(len(self.parameters))], np.uint8)
        details = f" of model {self.serial}'s used parameters"
        operation = channel.collective("all_reduce", details, channel.all_reduce(flags, flags, "max"))
        if unused:
            operation.wait()
            wanted = {position for position in unused if flags[position]}
            for number in sorted({self.bucket_of[position] for position in wanted}):
                self._deliver_average(number, wanted)
