"""A group of ranks on an MPI communicator.

Before each collective the ranks exchange one line that says what they called. Calls that differ would
make MPI hang or mix up their data; here they raise on every rank.
"""

from __future__ import annotations

import functools
import math
import pickle
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from braze.runtime.collectives import pieces
from braze.runtime.collectives.pieces import as_message, in_pieces
from braze.runtime.collectives.progress import DistError, Operation, Steps

LINE_BYTES = 120
LEAVING = "has left the group"
# The standard promises tags up to this one. It marks a rank's last message, and users get those below.
FAREWELL_TAG = 32767
# A message sent just ahead of a farewell may be a little slower to arrive.
FAREWELL_SECONDS = 2.0
REDUCTIONS = {
    "sum": MPI.SUM, "product": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX,
    "band": MPI.BAND, "bor": MPI.BOR, "bxor": MPI.BXOR,
}  # fmt: skip

Array = NDArray[Any]
_NOTHING = np.empty(0, np.uint8)


def _bytes(array: Array | None) -> Array | None:
    return None if array is None else array.view(np.uint8)


def _carrier(array: Array, combine: str) -> np.dtype[Any]:
    """Return the type to combine in. Open MPI's vector sums of 8 and 16 bits saturate, where ours wrap."""
    return np.dtype(np.int32) if combine == "sum" and array.itemsize < 4 else array.dtype


class Channel:
    """`ranks` are the members' ranks in the whole job. Roots and peers are positions among them."""

    def __init__(self, communicator: MPI.Intracomm, ranks: Sequence[int], timeout: float) -> None:
        self.communicator, self.ranks, self.timeout = communicator, list(ranks), timeout
        self.rank, self.size = communicator.Get_rank(), communicator.Get_size()
        self.farewells = [communicator.Irecv(_NOTHING, peer, FAREWELL_TAG) for peer in range(self.size)]
        self.sending = [0] * self.size
        self.departure: Operation | None = None

    def collective(self, name: str, details: str, steps: Steps) -> Operation:
        """Run `steps` after the earlier collectives, once all ranks have made the same call."""

        def checked() -> Steps:
            lines: list[str] = []
            yield from self._exchange_lines(own := f"called {name}{details}", lines)
            for rank, line in zip(self.ranks, lines):
                if line != lines[self.rank]:
                    raise DistError(f"rank {self.ranks[self.rank]} {own}, but rank {rank} {line}")
            yield from steps

        return Operation(name, checked(), self, self.timeout)

    def _exchange_lines(self, own: str, lines: list[str]) -> Steps:
        text = own.encode()
        if len(text) > LINE_BYTES:
            text = text[: LINE_BYTES - 12] + b"... %08x" % zlib.crc32(text)
        everyone = np.full(self.size, text, f"S{LINE_BYTES}")
        yield self.communicator.Iallgather(MPI.IN_PLACE, everyone.view(np.uint8)).Test
        lines[:] = [line.decode(errors="replace") for line in everyone]

    # The steps of each operation, on flat arrays in host memory. In place, `source` is `target`.

    def barrier(self) -> Steps:
        yield from ()  # The exchange of lines is one.

    def broadcast(self, source: Array | None, target: Array, root: int) -> Steps:
        def start(sent: None, received: Array) -> MPI.Request:
            return self.communicator.Ibcast(received, root)

        return in_pieces(start, None, _bytes(target), target.nbytes)

    def all_reduce(self, source: Array, target: Array, combine: str) -> Steps:
        def start(sent: Array, received: Array) -> MPI.Request:
            return self.communicator.Iallreduce(MPI.IN_PLACE, received, REDUCTIONS[combine])

        return in_pieces(start, target, target, target.size, 1, _carrier(target, combine))

    def reduce(self, source: Array, target: Array | None, combine: str, root: int) -> Steps:
        start = functools.partial(self.communicator.Ireduce, op=REDUCTIONS[combine], root=root)
        return in_pieces(start, source, target, source.size, 1, _carrier(source, combine))

    def reduce_scatter(self, source: Array, target: Array, combine: str) -> Steps:
        start = functools.partial(self.communicator.Ireduce_scatter_block, op=REDUCTIONS[combine])
        return in_pieces(start, source, target, target.size, self.size, _carrier(source, combine))

    def all_gather(self, source: Array, target: Array) -> Steps:
        start = self.communicator.Iallgather
        return in_pieces(start, _bytes(source), _bytes(target), source.nbytes, self.size)

    def gather(self, source: Array, target: Array | None, root: int) -> Steps:
        start = functools.partial(self.communicator.Igather, root=root)
        return in_pieces(start, _bytes(source), _bytes(target), source.nbytes, self.size)

    def scatter(self, source: Array | None, target: Array, root: int) -> Steps:
        start = functools.partial(self.communicator.Iscatter, root=root)
        return in_pieces(start, _bytes(source), _bytes(target), target.nbytes, self.size)

    def exchange(self, name: str, details: str, own: Any) -> list[Any]:
        """Return every rank's Python object."""
        content = np.frombuffer(pickle.dumps(own), np.uint8)
        lengths = np.full(self.size, content.size, np.int64)
        parts: list[Array] = []

        def steps() -> Steps:
            yield self.communicator.Iallgather(MPI.IN_PLACE, lengths).Test
            whole = np.empty(lengths.sum(), np.uint8)
            parts.extend(np.split(whole, lengths.cumsum()[:-1]))
            if whole.size <= pieces.PIECE_BYTES:
                yield self.communicator.Iallgatherv(content, (whole, lengths.tolist())).Test
                return
            parts[self.rank][:] = content
            for root, part in enumerate(parts):
                yield from self.broadcast(None, part, root)

        self.collective(name, details, steps()).wait()
        return [pickle.loads(part.data) for part in parts]

    def subgroup(self, name: str, ranks: Sequence[int], timeout: float) -> Channel | None:
        """Return a channel of some `ranks`, in that order. All ranks call this; the others get None."""
        made: list[Channel] = []

        def steps() -> Steps:
            own = self.ranks[self.rank]
            # It blocks, but every rank is known to be on its way here.
            part = self.communicator.Split(*((0, ranks.index(own)) if own in ranks else (MPI.UNDEFINED, 0)))
            if own in ranks:
                made.append(Channel(MPI.Intracomm(part), ranks, timeout))
            yield from ()

        self.collective(name, f" for ranks {list(ranks)}", steps()).wait(timeout)
        return made[0] if made else None

    def send(self, source: Array, target: None, peer: int, tag: int) -> Steps:
        self.sending[peer] += 1
        try:
            with as_message(source) as message:
                request = self.communicator.Isend(message, peer, tag)
            yield self._unless_gone(request.Test, peer)
        finally:
            self.sending[peer] -= 1

    def recv(self, source: None, target: Array, peer: int | None, tag: int, senders: list[int]) -> Steps:
        """Take a message from `peer` or, with None, from anyone, and add its sender to `senders`."""
        status = MPI.Status()
        with as_message(target) as message:
            request = self.communicator.Irecv(message, MPI.ANY_SOURCE if peer is None else peer, tag)
        try:
            yield self._unless_gone(lambda: request.Test(status), peer)
            sent = str(status.Get_elements(MPI.BYTE))
        except MPI.Exception as error:
            if error.Get_error_class() != MPI.ERR_TRUNCATE:
                raise
            sent = "more"
        if sent != str(target.nbytes):
            raise DistError(f"the tensor holds {target.nbytes} bytes, but the message has {sent}")
        senders.append(self.ranks[status.Get_source()])

    def _unless_gone(self, test: Callable[[], bool], peer: int | None) -> Callable[[], bool]:
        peers = [other for other in range(self.size) if other != self.rank] if peer is None else [peer]
        deadline = math.inf

        def finished() -> bool:
            nonlocal deadline
            if test():
                return True
            if deadline == math.inf and all(self.farewells[other].Test() for other in peers):
                deadline = time.monotonic() + FAREWELL_SECONDS
            if time.monotonic() > deadline:
                raise DistError(
                    f"{'every other rank' if peer is None else f'rank {self.ranks[peer]}'} {LEAVING}"
                )
            return False

        return finished

    def leave(self) -> Operation:
        """Answer every further collective with a refusal, until all ranks have left."""

        def delivered(peer: int) -> bool:
            return not self.sending[peer] or self.farewells[peer].Test()

        def steps() -> Steps:
            requests = []
            for peer in sorted(range(self.size), key=self.sending.__getitem__):
                yield functools.partial(delivered, peer)
                requests.append(self.communicator.Isend(_NOTHING, peer, FAREWELL_TAG))
            lines: list[str] = []
            while set(lines) != {LEAVING}:
                yield from self._exchange_lines(LEAVING, lines)
            yield lambda: MPI.Request.Testall(requests + self.farewells)

        # There is no time limit, since the other ranks may have work of their own to finish.
        self.departure = self.departure or Operation("destroy_process_group", steps(), self, math.inf)
        return self.departure
