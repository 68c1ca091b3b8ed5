"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn.functional.rearranging import pad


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
    steps = [[time * len(counts) + at for at in order if counts[at] > time] for time in range(max(counts))]
    rows = braze.tensor([row for step in steps for row in step], device=x.device)
    indices = None if enforce_sorted else braze.tensor(order, device=x.device)
    sizes = braze.tensor([len(step) for step in steps], device="cpu")
    return PackedSequence(x.flatten(0, 1).index_select(0, rows), sizes, indices)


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
    ranks = range(sizes[0]) if sequence.unsorted_indices is None else sequence.unsorted_indices.tolist()
    rows, start, spare = [], 0, len(data)
    for size in sizes:
        rows += [start + rank if rank < size else spare for rank in ranks]
        start += size
    extended = pad(data, (0, 0) * (data.ndim - 1) + (0, 1), "constant", padding_value)
    padded = extended.index_select(0, braze.tensor(rows, device=data.device)).unflatten(
        0, (len(sizes), sizes[0])
    )
    lengths = braze.tensor([sum(size > rank for size in sizes) for rank in ranks], device="cpu")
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
    # One gather, so that the work recorded does not depend on each length.
    lengths = [len(item) for item in items]
    longest, spare, start, rows = max(lengths), sum(lengths), 0, []
    for length in lengths:
        own, filler = list(range(start, start + length)), [spare] * (longest - length)
        rows.append(own + filler if padding_side == "right" else filler + own)
        start += length
    first = items[0]
    data = braze.cat([*items, first.new_full((1, *first.shape[1:]), padding_value)]).to(first.dtype)
    index = braze.tensor(rows, dtype=braze.int64, device=first.device)
    return data[index if batch_first else index.t()].contiguous()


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
