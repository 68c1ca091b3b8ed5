"""The light nodes that calls record. They become an IR graph only when a plan must be built."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any, TypeAlias
from weakref import WeakValueDictionary, ref

from braze.ir import Index, Value, dtypes
from braze.runtime.bounded import remember
from braze.runtime.memory import Buffer

Expansion: TypeAlias = Callable[[Sequence[Value], Sequence[Value], Sequence[Index]], list[Value]]

next_serial = itertools.count().__next__


# Numbered, not held weakly: when the collector runs must not sway which work is fused.
_size_classes: dict[Hashable, int] = {}
SIZE_CLASSES = 1 << 15


class Signature:
    """What a node computes, with all types settled. Nodes of equal calls share one.

    `expand(operands, numbers, sizes)` builds its primitives. Two signatures of one `family` differ only
    in `sizes`. One with several results has `picks`, a signature that selects each.
    """

    expand: Expansion | None = None
    number_types: tuple[dtypes.dtype, ...] = ()
    picks: tuple[Signature, ...] = ()
    position: int | None = None
    cost = 0  # Per element, if it is elementwise work that may be repeated rather than stored.
    cheap = False
    multiplies = False
    scores = False  # A batched product that is larger than its operands, as attention's first is.
    reduces = False  # Cheap but for its reductions, as softmax is.
    weights: tuple[int, ...] = ()  # The operands that are weights in inference.
    fallible = False
    error: Exception | None = None
    stored = False
    overwritable = True  # False for memory that code outside braze can see.
    body_family: Hashable = None  # The part of `family` that the call's fixed arguments make.
    first_site = ""  # The user's line that first made such a call.
    unpacked: Signature | None = None  # If it has `weights`, the same call with none.
    overwrites: int | None = None  # The operand that its result is, but for the elements that it writes.
    elements = 0  # The most that it reads of one operand, or writes.
    saving = 0  # The nanoseconds that fusing it is expected to save. See `tiers`.

    def __init__(
        self, name: str, family: Hashable, sizes: tuple[int, ...], results: Sequence[TensorType]
    ) -> None:
        self.name = name
        self.family = family
        self.sizes = sizes
        self.results = tuple(results)
        self.type = results[0]
        self.serial = next_serial()
        if len(results) > 1:
            self.picks = tuple([result.pick(position) for position, result in enumerate(results)])

    @functools.cached_property
    def size_class(self) -> int:
        """Stands for the signatures of one family and device whose results' sizes share a power of 16."""
        key = (self.family, self.type.device, self.type.nbytes.bit_length() // 4)
        return _size_classes.get(key) or remember(_size_classes, key, next_serial() + 1, SIZE_CLASSES)


class TensorType:
    """Shape, dtype and device. Get one from `tensor_type`, which shares equal ones."""

    def __init__(self, shape: tuple[int, ...], dtype: dtypes.dtype, device: str) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.layout: Any = None  # The frontend's view of the whole, kept here to share this one's life.
        self.stored = Signature("stored", (dtype, len(shape)), shape, (self,))
        self.stored.stored = True
        self._picks: dict[int, Signature] = {}

    def pick(self, position: int) -> Signature:
        """Return the signature that takes a result of this type from a call that has several."""
        if position not in self._picks:
            signature = Signature("pick", ("pick", position), (), (self,))
            signature.position, signature.cheap = position, True
            self._picks.setdefault(position, signature)
        return self._picks[position]

    @functools.cached_property
    def copy(self) -> Signature:
        signature = Signature("copy", "copy", (), (self,))
        signature.expand, signature.cheap = (lambda operands, numbers, sizes: list(operands)), True
        signature.elements = math.prod(self.shape)
        return signature

    @functools.cached_property
    def borrowed(self) -> Signature:
        """Like `stored`, for a buffer that no plan may write over, whoever holds its node."""
        signature = Signature("stored", (self.dtype, len(self.shape), "borrowed"), self.shape, [self])
        signature.stored, signature.overwritable = True, False
        return signature


_types: WeakValueDictionary[Hashable, TensorType] = WeakValueDictionary()

find_type = _types.get


def tensor_type(shape: tuple[int, ...], dtype: dtypes.dtype, device: str) -> TensorType:
    key = (shape, dtype, device)
    return _types.get(key) or _types.setdefault(key, TensorType(shape, dtype, device))


class Node:
    """A pure value: pending while `buffer` is None, and then stripped of its operands. See `liveness`."""

    __slots__ = (
        "__weakref__",
        "buffer",
        "numbers",
        "operands",
        "picks",
        "place",
        "previous",
        "signature",
        "site",
    )
    signature: Signature
    operands: tuple[Node, ...]
    numbers: tuple[Any, ...]
    buffer: Buffer | None
    picks: list[ref[Node]]  # Set on a call with several results: their nodes.
    previous: ref[Node]  # Set on a write: the value to fall back to if this one fails.
    site: tuple[CodeType, int]  # Set on a call that may fail late: see `callers.user_place`.
    place: Any  # Set while tracing: where the user's program made it.


def stored_node(buffer: Buffer, type: TensorType) -> Node:
    node = Node()
    node.signature, node.operands, node.numbers, node.buffer = type.stored, (), (), buffer
    return node


class Pending:
    """One thread's unfinished work, held weakly."""

    __slots__ = (
        "cut_point", "extensions", "flights", "log", "passed_over", "pinned_bytes", "watched",
        "watched_bytes",
    )  # fmt: skip

    def __init__(self) -> None:
        self.log: list[ref[Node]] = []  # Recorded since the last realize, oldest first.
        self.passed_over: list[ref[Node]] = []  # Held by tensors, and passed over by a realize.
        self.cut_point: Signature | None = None  # The call before which a long run of them is realized.
        self.extensions: tuple[Any, ...] = ()  # The user's graph passes that are in force.
        self.pinned_bytes = 0
        self.flights: Any = None  # Those of a GPU that has yet to rule on a check. See `cuda/flights.py`.
        self.watched: list[ref[Node]] = []  # Passed over, and smaller than the buffers that they read.
        self.watched_bytes = 0  # Of those buffers, since the last look at whether anyone else needs them.


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.pending = Pending()


this_thread = _PerThread()
