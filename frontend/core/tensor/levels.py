"""What the rest of the core needs to know of `vmap` and forward mode.

Each running transform is a *level*. A tensor that it has touched keeps its logical layout, but its cell has
no node: it is *wrapped*, and holds the tensors beneath. Every fast path already leaves such a cell alone, so
plain tensors pay nothing. Wrappings nest, with the latest level outermost.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Cell, Tensor, from_node
from braze.runtime.lazy import next_serial


class Level:
    depth = -1  # Later levels have greater ones.
    active = False

    def __enter__(self) -> Self:
        self.depth, self.active = next_serial(), True
        modes.levels += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        self.active = False
        modes.levels = tuple([level for level in modes.levels if level is not self])

    def own(self, tensor: Tensor) -> Any:
        """Return a tensor's wrapping, if it is this level's."""
        found = wrapping(tensor._cell)
        return found if found is not None and found.level is self else None

    def apply(self, call: Any, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> Any:
        """`applying.apply`, for operands of which this is the outermost level."""
        raise NotImplementedError

    def assign(self, target: Tensor, source: Tensor, name: str) -> None:
        """`writes.assign`, likewise."""
        raise NotImplementedError


class Unbatchable(RuntimeError):
    """Something under `vmap` can be done only by a loop over the samples."""

    def __init__(self, level: Any, reason: str) -> None:
        super().__init__(f"vmap: {reason}")
        self.level = level


def sample_by_sample(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Let a pure operation that reads its operands' values run under `vmap`, in a loop of its own."""

    @functools.wraps(operation)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return operation(*arguments, **options)
        except Unbatchable as error:
            return error.level.one_by_one(call, arguments, options)

    return call


class Wrapping:
    level: Any
    mapped = False  # Whether its values differ from sample to sample.

    def frozen(self, tensor: Tensor) -> Wrapping:
        """Return a twin that later writes do not reach."""
        raise NotImplementedError

    def detached(self, tensor: Tensor) -> Tensor:
        """Return a tensor on the same storage, with no history or tangent at any level."""
        raise NotImplementedError

    def beneath(self, tensor: Tensor) -> Tensor:
        """Return a tensor with the same values, without this wrapping."""
        raise NotImplementedError

    def every_sample(self, tensor: Tensor) -> Tensor:
        return self.beneath(tensor)

    def described(self, tensor: Tensor, describe: Callable[..., str], notes: Sequence[str]) -> str:
        """Return a tensor as text, given the function that does so."""
        raise NotImplementedError

    def remains(self) -> Cell:
        """Return what the cell comes to once the level has ended."""
        raise NotImplementedError


def wrapping(cell: Cell) -> Any:
    """Return a cell's outermost wrapping, after dropping those of levels that have ended."""
    while cell.node is None and (found := getattr(cell, "wrapped", None)) is not None:
        if found.level.active:
            return found
        move(found.remains(), cell)
    return None


def move(source: Cell, target: Cell) -> Cell:
    target.node, target.wrapped = source.node, getattr(source, "wrapped", None)
    if hasattr(source, "shared"):
        target.shared = source.shared
    return target


def wrap(cell: Cell, wrapped: Wrapping) -> None:
    """Put a wrapping in a cell, whose former content the wrapping holds."""
    cell.node, cell.wrapped = None, wrapped
    with contextlib.suppress(AttributeError):
        del cell.shared


def wrapped_like(tensor: Tensor, wrapped: Wrapping) -> Tensor:
    result = from_node(None, tensor._layout)
    result._cell.wrapped, result._starts = wrapped, tensor._starts
    return result


def outermost(tensors: Iterable[Tensor]) -> Any:
    """Return the latest level that has wrapped any of the tensors, or None."""
    latest = None
    for tensor in tensors:
        if (found := wrapping(tensor._cell)) is not None and (
            latest is None or found.level.depth > latest.depth
        ):
            latest = found.level
    return latest


def unwrapped(tensor: Tensor) -> Tensor:
    """Return a plain tensor of the same values, for reading them."""
    while (found := wrapping(tensor._cell)) is not None:
        tensor = found.beneath(tensor)
    return tensor


def every_sample(tensor: Tensor) -> Tensor:
    """Like `unwrapped`, with a leading dimension for each batch. It serves checks that all must pass."""
    while (found := wrapping(tensor._cell)) is not None:
        tensor = found.every_sample(tensor)
    return tensor


def is_mapped(tensor: Tensor) -> bool:
    while (found := wrapping(tensor._cell)) is not None and not found.mapped:
        tensor = found.beneath(tensor)
    return found is not None


def note_birth(tensor: Tensor) -> None:
    """Say that a tensor was made within the levels that are running, so that it may take on their batches."""
    tensor._counter.born = next_serial()


@contextlib.contextmanager
def running(levels: Iterable[Level]) -> Iterator[None]:
    outer, modes.levels = modes.levels, tuple(levels)
    try:
        yield
    finally:
        modes.levels = outer
