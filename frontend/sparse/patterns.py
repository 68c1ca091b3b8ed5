"""Where a sparse tensor's entries lie. Tensors that differ only in their values share one pattern."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor import constants
from braze.core.tensor.tensors import Tensor
from braze.ir import Shape, Value, dtypes

COO, CSR, CSC = (constants.CONSTANTS[f"sparse_{name}"] for name in ("coo", "csr", "csc"))
INDEX_NAMES = {COO: ("indices",), CSR: ("crow_indices", "col_indices"), CSC: ("ccol_indices", "row_indices")}
OUT_OF_RANGE = "a sparse tensor has the index {value} in a dimension of size {size}"


@composite
def _flat_positions(coordinates: Value, shape: Shape) -> Value:
    flat = ir.full(coordinates.shape[1:], 0, dtypes.int64)
    for dim, size in enumerate(shape):
        along = coordinates.narrow(0, dim, 1).reshape(flat.shape)
        flat = flat * size + ir.checked_index(along, size, RuntimeError, OUT_OF_RANGE)
    return flat


class Merged(NamedTuple):
    pattern: Pattern  # The distinct positions, in row-major order.
    places: Tensor  # Where each old entry is among them.
    examples: Tensor  # For each of them, one of the old entries.


class Pattern:
    """`parts` are the layout's own index tensors, and `shape` has only the sparse dimensions."""

    def __init__(self, layout: Any, shape: Any, *parts: Tensor, coalesced: bool = False) -> None:
        self.layout, self.shape, self.parts = layout, tuple(shape), parts
        self.count = parts[-1].shape[-1]
        # Whether the positions are known to be distinct and in row-major order.
        self.coalesced = coalesced or self.count < 2
        self._known: dict[Any, Any] = {}

    def _cached(self) -> dict[str, Any]:
        """Return what has been derived from the indices since a program last wrote to them."""
        versions = tuple(part._version for part in self.parts)
        if versions not in self._known:
            self._known = {versions: {}}
        known: dict[str, Any] = self._known[versions]
        return known

    def coordinates(self) -> Tensor:
        """Return a row of indices for each sparse dimension."""
        if self.layout is COO:
            return self.parts[0]
        if "coordinates" not in (known := self._cached()):
            starts, plain = (part.long() for part in self.parts)
            entries = braze.arange(self.count, device=plain.device)
            lines = braze.searchsorted(starts, entries, right=True) - 1
            known["coordinates"] = braze.stack([lines, plain] if self.layout is CSR else [plain, lines])
        coordinates: Tensor = known["coordinates"]
        return coordinates

    def positions(self) -> Any:
        """Return each entry's place in the flattened sparse dimensions."""
        return _flat_positions(self.coordinates(), self.shape)

    def merged(self) -> Merged:
        if "merged" not in (known := self._cached()):
            distinct, places = self.positions().unique(return_inverse=True)
            entries = braze.arange(self.count, device=places.device)
            examples = braze.zeros_like(distinct).scatter_reduce(0, places, entries, "amax")
            pattern = Pattern(COO, self.shape, self.coordinates()[:, examples], coalesced=True)
            known["merged"] = Merged(pattern, places, examples)
        merged: Merged = known["merged"]
        return merged

    def compressed(self, layout: Any) -> Pattern:
        """Return a coalesced pattern as CSR, or its transpose as CSC."""
        lines, plain = self.coordinates()
        starts = braze.searchsorted(lines.contiguous(), braze.arange(self.shape[0] + 1, device=lines.device))
        rows = Pattern(CSR, self.shape, starts, plain.clone(), coalesced=True)
        return rows if layout is CSR else rows.transposed(0, 1)

    def transposed(self, first: int, second: int) -> Pattern:
        order = list(range(len(self.shape)))
        order[first], order[second] = second, first
        shape = [self.shape[dim] for dim in order]
        if self.layout is COO:
            return Pattern(COO, shape, braze.stack([self.parts[0][dim] for dim in order]))
        return Pattern(CSC if self.layout is CSR else CSR, shape, *self.parts)

    def copied(self, device: Any) -> Pattern:
        parts = (part.to(device, copy=True) for part in self.parts)
        return Pattern(self.layout, self.shape, *parts, coalesced=self.coalesced)

    def emptied(self) -> Pattern:
        starts = map(braze.zeros_like, self.parts[:-1])
        return Pattern(self.layout, self.shape, *starts, self.parts[-1][..., :0].clone())

    def picked(self, dense: Tensor) -> Tensor:
        """Return what a dense tensor has at each entry."""
        flat = dense.reshape(math.prod(self.shape), *dense.shape[len(self.shape) :])
        return flat.index_select(0, self.positions())

    def check(self) -> None:
        """Read the indices, and raise unless they are what the layout requires."""
        if self.layout is not COO:
            starts = self.parts[0]
            if starts[0] != 0 or starts[-1] != self.count or (starts.diff() < 0).any():
                raise RuntimeError(f"{INDEX_NAMES[self.layout][0]} must rise from 0 to nnz={self.count}")
        ordered = self.transposed(0, 1) if self.layout is CSC else self
        positions = ordered.positions().realize()
        if (self.coalesced or self.layout is not COO) and (positions.diff() <= 0).any():
            raise RuntimeError(f"the indices of this {self.layout.name} tensor must be sorted and distinct")
