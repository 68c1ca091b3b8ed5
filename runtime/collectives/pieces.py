"""Transfers of any size. MPI before version 4, and so Open MPI 5, counts in 32 bits."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import DTypeLike, NDArray

from braze.runtime.collectives.progress import Steps

# The most that one call of MPI is given, over all ranks' shares. It also bounds the staging copies.
PIECE_BYTES = 1 << 28

Array = NDArray[Any]


def in_pieces(
    start: Callable[[Any, Any], MPI.Request],
    source: Array | None,
    target: Array | None,
    length: int,
    shares: int = 1,
    carried: DTypeLike = np.uint8,
) -> Steps:
    """Run a collective on each piece of shares of `length` elements, which travel as type `carried`.

    Each array holds either one share or, on some rank, `shares` of them. `start` takes the two pieces.
    """
    step = max(PIECE_BYTES // (shares * np.dtype(carried).itemsize), 1)
    for first in range(0, length, step):
        sent, place = (
            None if whole is None else whole.reshape(-1, length)[:, first : first + step]
            for whole in (source, target)
        )
        sent = None if sent is None else np.ascontiguousarray(sent, carried)
        staged = place is not None and not (place.flags.c_contiguous and place.dtype == carried)
        received = place
        if place is not None and staged:
            received = sent if target is source else np.empty(place.shape, carried)
        yield start(sent, received).Test
        if place is not None and received is not None and staged:
            np.copyto(place, received, casting="unsafe")


@contextlib.contextmanager
def as_message(array: Array) -> Iterator[Any]:
    """Describe an array's bytes for a send or a receive, which may outlast the block.

    A message stays whole, since pieces of several with one tag could not be told apart.
    """
    content = array.view(np.uint8)
    if content.size <= PIECE_BYTES:
        yield content
        return
    pieces, rest = divmod(content.size, PIECE_BYTES)
    piece = MPI.BYTE.Create_contiguous(PIECE_BYTES)
    whole = MPI.Datatype.Create_struct([pieces, rest], [0, content.size - rest], [piece, MPI.BYTE]).Commit()
    try:
        yield content, 1, whole
    finally:
        whole.Free()
        piece.Free()
