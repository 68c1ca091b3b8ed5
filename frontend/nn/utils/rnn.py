"""Batches of sequences that differ in length."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Operand, Value, dtypes


class _PackedFields(NamedTuple):
    data: Any
    batch_sizes: Any
    sorted_indices: Any
    unsorted_indices: Any


class PackedSequence(_PackedFields):
    """Time steps laid end to end, each holding only the sequences that reach it, longest first."""

    __slots__ = ()

    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> Self:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *arguments: Any, **options: Any) -> PackedSequence:
        data = self.data.to(*arguments, **options)
        return PackedSequence(
            data, self.batch_sizes, *[x if x is None else x.to(data.device) for x in self[2:]]
        )

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self) -> PackedSequence:
        return self.to("cuda")


class Packing(NamedTuple):
    """How the rows of a packed sequence lie in its padded form, which has time first and is flattened."""

    active: Tensor  # [time, batch, 1]
    sources: Tensor  # The packed row for each padded one; any row where there is none.
    places: Tensor  # The padded row for each packed one.


@composite(name="packing")
def _packing(batch_sizes: Value, batch: Index, rows: Index) -> list[Value]:
    active = ir.iota((batch,)) < batch_sizes.unsqueeze(1)
    flat = active.reshape((active.numel(),))
    sources = ir.maximum(ir.scan("sum", flat.to(dtypes.int64), 0) - 1, 0)
    return [active.unsqueeze(2), sources, ir.compact(flat, rows)[0]]


def packing_of(batch_sizes: list[int], rows: int, device: Any) -> Packing:
    if sum(batch_sizes) != rows or batch_sizes != sorted(batch_sizes, reverse=True):
        raise RuntimeError(f"a packed sequence of {rows} rows cannot have the batch sizes {batch_sizes}")
    return Packing(*_packing(braze.tensor(batch_sizes, device=device), batch_sizes[0], rows))


def invert_permutation(permutation: Tensor | None) -> Any:
    """Return the order that undoes a permutation, or None for None."""
    return None if permutation is None else permutation.argsort()


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding from a batch of sequences, for a recurrent layer."""
    x = input.transpose(0, 1) if batch_first else input
    counts = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    counts = [int(count) for count in counts]
    if not counts or len(counts) != x.shape[1] or min(counts) <= 0 or max(counts) > len(x):
        raise RuntimeError(
            f"pack_padded_sequence: expected {x.shape[1]} lengths from 1 to {len(x)}, not {counts}"
        )
    order = sorted(range(len(counts)), key=lambda at: -counts[at])
    if enforce_sorted and order != sorted(order):
        raise RuntimeError(
            f"pack_padded_sequence: lengths {counts} must decrease unless enforce_sorted=False"
        )
    ascending = sorted(counts)
    sizes = [len(counts) - bisect.bisect(ascending, time) for time in range(ascending[-1])]
    indices = None if enforce_sorted else braze.tensor(order, device=x.device)
    ordered = x[: len(sizes)] if indices is None else x[: len(sizes)].index_select(1, indices)
    data = ordered.flatten(0, 1).index_select(0, packing_of(sizes, sum(counts), x.device).places)
    return PackedSequence(data, braze.tensor(sizes, device="cpu"), indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Any, Any]:
    """Turn a packed sequence into a padded batch and its lengths."""
    data, sizes = sequence.data, sequence.batch_sizes.tolist()
    if total_length is not None and total_length < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length {total_length} is below the longest, {len(sizes)}"
        )
    sizes += [0] * ((total_length or 0) - len(sizes))
    active, sources, _ = packing_of(sizes, len(data), data.device)
    padded = data.index_select(0, sources).unflatten(0, active.shape[:2])
    padded = padded.masked_fill(~active.view(*active.shape[:2], *[1] * (data.ndim - 1)), padding_value)
    lengths = active.sum((0, 2))
    if sequence.unsorted_indices is not None:
        padded, lengths = (
            padded.index_select(1, sequence.unsorted_indices),
            lengths[sequence.unsorted_indices],
        )
    lengths = lengths.cpu()
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences, padded to the length of the longest."""
    items = list(sequences)
    if not items or padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: got {len(items)} sequences and padding_side {padding_side!r}")
    lengths, first = [*map(len, items)], items[0]
    given = braze.cat(items).to(first.dtype), braze.tensor(lengths, device=first.device)
    return _padded(*given, max(lengths), padding_value, batch_first, padding_side == "left")


@composite(name="pad_sequence")
def _padded(
    rows: Value, lengths: Value, longest: Index, fill: Operand, batch_first: bool, left: bool
) -> Value:
    shape = (lengths.shape[0], longest) if batch_first else (longest, lengths.shape[0])
    starts = ir.scan("sum", lengths, 0) - lengths
    own, first = (x.unsqueeze(int(batch_first)) for x in (lengths, starts))
    time = ir.iota(shape, int(batch_first)) - ((longest - own) if left else 0)
    inside, whole = (time >= 0) & (time < own), (*shape, *rows.shape[1:])
    if rows.shape[0] == 0:
        return ir.full(whole, fill, rows.dtype)
    inside, row = (
        x.reshape(shape + (1,) * (rows.ndim - 1)) for x in (inside, ir.where(inside, first + time, 0))
    )
    return ir.where(
        inside,
        ir.gather(rows, [row.expand(whole), *ir.coordinates(whole)[2:]]),
        ir.as_value(fill).to(rows.dtype),
    )


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Turn a padded batch into a list of sequences."""
    return [
        x[:length] for x, length in zip(padded_sequences.unbind(0 if batch_first else 1), lengths.tolist())
    ]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences for a recurrent layer."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Turn a packed sequence into a list of sequences."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
