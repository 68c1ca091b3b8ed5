"""Triton source for attention. Needs kernels that `turn_attention` has left summing over their inner axis.

A program takes a strip of rows and sweeps over the columns a tile at a time, computing the scores afresh
in each sweep. They never leave its registers.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from braze.backends.triton import operations
from braze.backends.triton.diagonals import diagonal_of
from braze.backends.triton.matmul import SMALLEST_SIDE, dot_arguments
from braze.backends.triton.sweeps import Rescaling, sweeps
from braze.backends.triton.writer import Options, TritonCode, Writer, power_of_two_above
from braze.ir import dtypes, symbolic
from braze.ir.kernel import Kernel, Scalar, Store, axes_in, count, scalars_in_order
from braze.ir.primitives.reductions import identity
from braze.ir.symbolic import Axis, Index, ceildiv, hint

# Rows, columns, warps and stages, the largest first.
HALF_TILINGS = [
    (128, 64, 8, 3),
    (64, 64, 4, 3),
    (128, 32, 8, 2),
    (64, 32, 4, 2),
    (64, 16, 4, 2),
    (32, 16, 4, 2),
]
FULL_TILINGS = [(64, 32, 8, 2), (32, 32, 8, 2), (32, 16, 8, 2)]
LEAST_TILING = (16, 16, 8, 1)
TILINGS_TRIED = 2
# How many of a thread's 255 registers the tiles may fill before ptxas spills.
TILE_REGISTERS = 176
# Without tensor cores a product is unrolled.
# At six times this many multiply-adds, a thread spilled 5 KB.
UNROLLED_PRODUCTS = 1024
# By the bytes of an element. With 128, two programs share a multiprocessor.
REGISTERS_BY_WIDTH = {4: 128, 8: 255}
# So many heads run together, strip by strip, and keep their keys in the L2 cache.
BAND = 16


class Span(NamedTuple):
    """Some of a sweep's tiles. If they are `clear`, the diagonal's mask hides nothing in them."""

    begin: str
    stop: Index | str
    clear: bool = False


def attention_kernels(kernel: Kernel, options: Options) -> list[TritonCode]:
    return [_Attention(kernel, options, *tiling[:2]).code(*tiling[2:]) for tiling in _tilings(kernel)]


def _width(feature: Axis) -> int:
    return max(power_of_two_above(hint(feature.extent)), SMALLEST_SIDE)


def _feature(kernel: Kernel, store: Store) -> Axis:
    (feature,) = axes_in(store.index).intersection(kernel.features)
    return feature


def _products(kernel: Kernel) -> dict[Scalar, Store]:
    """Return the store of each product, which may round it first."""
    sources = {
        store: store.value.operands[0] if store.value.op == "cast" else store.value for store in kernel.stores
    }
    return {source: store for store, source in sources.items() if source.op == "dot"}


def _scores(kernel: Kernel) -> list[Scalar]:
    return [x for x in kernel.scalars if x.op == "dot" and x.detail not in kernel.inner]


def _tilings(kernel: Kernel) -> list[tuple[int, ...]]:
    """Return the largest tilings that fit in registers, and then one that needs least shared memory."""
    dots, scores = [x for x in kernel.scalars if x.op == "dot"], _scores(kernel)
    half, words = all(x.operands[1].dtype.is_half for x in dots), dots[0].dtype.itemsize // 4
    totals = sum(_width(_feature(kernel, store)) for store in _products(kernel).values())
    depths = sum(_width(score.detail) for score in scores)
    sizes = [x.extent if isinstance(x.extent, int) else max(hint(x.extent), 128) for x in kernel.axes[-2:]]

    def fitted(rows: int, columns: int, warps: int, stages: int) -> tuple[int, ...]:
        rows, columns = (
            max(min(side, power_of_two_above(size)), SMALLEST_SIDE)
            for side, size in zip((rows, columns), sizes)
        )
        return rows, columns, min(warps, max(rows // 16, 4)) if half else warps, stages

    def fits(rows: int, columns: int, warps: int, stages: int) -> bool:
        if half:
            return rows * (totals + columns * (len(scores) + 1)) <= TILE_REGISTERS * 32 * warps
        return words * rows * columns * (totals + depths) <= UNROLLED_PRODUCTS * 32 * warps

    table = [fitted(*tiling) for tiling in (HALF_TILINGS if half else FULL_TILINGS)]
    roomy = list(dict.fromkeys(tiling for tiling in table if fits(*tiling)))
    return [*roomy[:TILINGS_TRIED], LEAST_TILING]


class _Attention:
    def __init__(self, kernel: Kernel, options: Options, rows: int, columns: int) -> None:
        self.kernel, self.options, self.rows, self.columns = kernel, options, rows, columns
        self.writer, self.scores = Writer(kernel), _scores(kernel)
        *self.batch, self.row = kernel.outer
        (self.column,) = kernel.inner
        self.products = _products(kernel)
        # With one tile there is none to skip, and Triton 3.6 fails on the loops that would never run.
        one_tile = isinstance(self.column.extent, int) and self.column.extent <= columns
        self.live = self.scores[0].operands[2] if self.scores and not one_tile else None
        self.diagonal = diagonal_of(kernel, self.live) if self.live else None

    def code(self, warps: int, stages: int) -> TritonCode:
        writer, strips = self.writer, ceildiv(self.row.extent, self.rows)
        head, strip = f"program // {writer.factor(strips)}", f"program % {writer.factor(strips)}"
        if self.diagonal:  # The longest strips start first, or they would be left running alone.
            head, strip = writer.banded("program", count(self.batch), strips, BAND)
            strip = f"({writer.index(strips - 1)} - {strip})" if self.diagonal.sign > 0 else strip
        if self.batch:
            writer.bind(self.batch, head, 1, "batch")
        top = writer.assign(f"{strip} * {self.rows}", "top")
        writer.bind([self.row], writer.arange(top, self.rows, "[:, None]"), self.rows, "row")
        lefts = {x: self._matrix(x.operands[0], self.row, x.detail, self.rows) for x in self.scores}
        spans = self._spans(top)
        for sweep in sweeps(self.kernel):
            self._sweep(sweep, lefts, spans)
        writer.store_all([x for x in self.kernel.stores if x not in self.products.values()], False)
        factors = [x.operands[1].dtype for x in [*self.scores, *self.products]]
        registers = REGISTERS_BY_WIDTH.get(max(dtype.itemsize for dtype in factors))
        tiling = (self.rows, self.columns, warps, stages)
        return writer.finish(count(self.batch) * strips, warps, stages, tiling, registers)

    def _bind_columns(self, start: str, shape: str = "[None, :]") -> None:
        self.writer.bind(
            [self.column], self.writer.arange(start, self.columns, shape), self.columns, "column"
        )

    def _bind_feature(self, feature: Axis) -> None:
        offset = self.writer.arange("0", _width(feature), "[None, :]")
        self.writer.bind([feature], offset, _width(feature), "feature")

    def _matrix(self, load: Scalar, axis: Axis, feature: Axis, height: int) -> str:
        with self.writer.scope():
            self._bind_feature(feature)
            return self.writer.load_matrix(load, (axis, feature), (height, _width(feature)))

    def _spans(self, top: str) -> list[Span]:
        """Return a sweep's tiles, those on the diagonal apart."""
        writer, step, diagonal = self.writer, self.columns, self.diagonal
        begin, stop = self._live_span(top)
        if diagonal is None:
            return [Span(begin, stop)]
        assert isinstance(stop, str)
        if diagonal.sign > 0:
            reach = (
                f"tl.minimum({top} + {writer.factor(diagonal.shift + 1)}, {writer.index(self.column.extent)})"
            )
        else:
            reach = f"{top} + {writer.factor(self.rows + step - 2 - diagonal.shift)}"
        edge = writer.assign(f"tl.maximum({reach}, 0) // {step} * {step}", "edge")
        return [
            Span(begin, writer.assign(f"tl.minimum({edge}, {stop})", "stop"), diagonal.sign > 0),
            Span(writer.assign(f"tl.maximum({edge}, {begin})", "begin"), stop, diagonal.sign < 0),
        ]

    def _live_span(self, top: str) -> tuple[str, Index | str]:
        """Return where a sweep starts and stops. It skips masked tiles at either end, but keeps one."""
        writer, step, live, diagonal = self.writer, self.columns, self.live, self.diagonal
        if live is None or self.column not in self.kernel.dependence[live]:
            return "0", self.column.extent
        writer.hoist([live])
        zero = f"tl.full([], 0, {writer.index_type})"
        first = writer.assign(zero, "first")
        last = writer.assign(f"{zero} + {writer.factor((self.column.extent - 1) // step * step)}", "last")
        if diagonal and diagonal.bounds and diagonal.sign > 0:
            reach = f"tl.maximum({top} + {writer.factor(diagonal.shift + self.rows - 1)}, 0)"
            writer.line(f"{last} = tl.minimum({last}, {reach} // {step} * {step})")
        for moving, sign in ((last, "-"), (first, "+")):
            hidden = writer.assign(f"{first} < {last}", "hidden")
            with writer.block(f"while {hidden}:"):
                self._bind_columns(moving)
                mask = writer.mask(self.kernel.dependence[live], writer.value(live))
                dead = writer.assign(f"tl.max(({mask}).to(tl.int32)) == 0", "dead")
                writer.line(f"{moving} {sign}= {dead}.to({writer.index_type}) * {step}")
                writer.line(f"{hidden} = {dead} & ({first} < {last})")
        return first, f"{last} + 1"

    def _sweep(
        self, folds: dict[Scalar, Rescaling | None], lefts: dict[Scalar, str], spans: list[Span]
    ) -> None:
        writer = self.writer
        writer.hoist([fold.operands[0] for fold in folds])
        totals = {fold: writer.assign(self._empty_total(fold), "total") for fold in folds}
        for span in spans:
            with writer.loop(span.stop, self.columns, span.begin) as start:
                self._bind_columns(start)
                if span.clear and self.diagonal:
                    writer.values[self.diagonal.test] = writer.assign(
                        operations.constant(self.diagonal.shown, dtypes.bool_)
                    )
                    if self.diagonal.sign > 0:  # These tiles are whole.
                        writer.masks.pop(self.column, None)
                self._fold_tile(folds, lefts, totals, start)
        for fold, rescaling in folds.items():
            self._finish(fold, totals[fold], rescaling)

    def _fold_tile(
        self,
        folds: dict[Scalar, Rescaling | None],
        lefts: dict[Scalar, str],
        totals: dict[Scalar, str],
        start: str,
    ) -> None:
        writer = self.writer
        loaded: dict[object, str] = {}
        for score in scalars_in_order([fold.operands[0] for fold in folds], writer.values.__contains__):
            if score in lefts:
                right = self._columns_of(score.operands[1], score.detail, start, loaded)
                precision = dot_arguments(score.operands[0].dtype, self.options)
                writer.values[score] = writer.assign(
                    f"tl.dot({lefts[score]}, tl.trans({right}){precision})", "scores"
                )
        shrinking: dict[Scalar, tuple[str, str]] = {}
        for fold, rescaling in folds.items():
            total = totals[fold]
            if rescaling is not None:
                shift, shrink = shrinking[rescaling.peak]
                self._stand_in(rescaling, shift)
                writer.line(f"{total} *= {operations.cast(shrink, rescaling.peak.dtype, fold.dtype)}")
            if fold.op == "dot":
                right = self._columns_of(fold.operands[1], self._feature_of(fold), start, loaded)
                left = operations.to_memory(self._tile(fold, 0), fold.operands[1].dtype)
                precision = dot_arguments(fold.operands[1].dtype, self.options)
                writer.line(f"{total} = tl.dot({left}, {right}, {total}{precision})")
                continue
            part = writer.assign(self._across(fold))
            name = operations.COMBINERS[fold.detail]
            merged = writer.assign(operations.operate(name, (total, part), fold.dtype, fold.dtype))
            if any(other is not None and other.peak is fold for other in folds.values()):
                shift = self._finite(merged, fold)
                shrinking[fold] = shift, writer.assign(f"libdevice.exp({total} - {shift})", "shrink")
            writer.line(f"{total} = {merged}")

    def _feature_of(self, product: Scalar) -> Axis:
        return _feature(self.kernel, self.products[product])

    def _empty_total(self, fold: Scalar) -> str:
        if fold.op == "dot":
            return operations.constant(0, fold.dtype, f"{self.rows}, {_width(self._feature_of(fold))}")
        return operations.constant(identity(fold.detail, fold.dtype), fold.dtype, f"{self.rows}, 1")

    def _columns_of(self, load: Scalar, feature: Axis, start: str, loaded: dict[object, str]) -> str:
        """Load a factor for this tile's columns, once even if both a score and a product read it."""
        alike = next(x for x in self.kernel.features if symbolic.same(x.extent, feature.extent))
        index = symbolic.substitute(load.index, lambda atom: alike.index if atom is feature else None)
        key = (load.storage, str(index), alike)
        if key not in loaded:
            with self.writer.scope():
                self._bind_columns(start, "[:, None]")
                loaded[key] = self._matrix(load, self.column, feature, self.columns)
        return loaded[key]

    def _tile(self, fold: Scalar, outside: float) -> str:
        """Return what a fold folds, with `outside` past the last column."""
        writer, operand = self.writer, fold.operands[0]
        value = f"tl.broadcast_to({writer.value(operand)}, [{self.rows}, {self.columns}])"
        mask, filler = writer.mask(frozenset([self.column])), operations.constant(outside, operand.dtype)
        return writer.assign(f"tl.where({mask}, {value}, {filler})" if mask else value)

    def _across(self, fold: Scalar) -> str:
        dtype = operations.folded_type(fold.dtype)
        tile = operations.cast(self._tile(fold, identity(fold.detail, fold.dtype)), fold.dtype, dtype)
        part = self.writer.assign(operations.fold(fold.detail, tile, "1", keep=True))
        return operations.cast(part, dtype, fold.dtype)

    def _finite(self, peak: str, fold: Scalar) -> str:
        """A row that is all masked so far has no peak, and any shift gives it zeros."""
        lowest, zero = (operations.constant(value, fold.dtype) for value in (-math.inf, 0))
        return self.writer.assign(f"tl.where({peak} == {lowest}, {zero}, {peak})", "shift")

    def _stand_in(self, rescaling: Rescaling, shift: str) -> None:
        """Define, for this tile, the scalars that would wait for the sweep's end."""
        writer, difference = self.writer, rescaling.difference
        if difference not in writer.values:
            writer.values[difference] = writer.assign(f"{writer.value(difference.operands[0])} - {shift}")
        for scaled, unscaled in reversed(rescaling.postponed.items()):
            writer.values[scaled] = writer.value(unscaled)

    def _finish(self, fold: Scalar, total: str, rescaling: Rescaling | None) -> None:
        writer = self.writer
        if rescaling is not None:
            peak = rescaling.peak
            used, meant = (
                self._finite(writer.value(peak), peak),
                writer.value(rescaling.difference.operands[1]),
            )
            # A row with no peak has summed zeros, and must come out as the program's own shift leaves it.
            scale = f"libdevice.exp({used} - {meant})"
            scale = writer.assign(operations.cast(scale, peak.dtype, fold.dtype), "scale")
            for scaled, unscaled in rescaling.postponed.items():
                (factor,) = (x for x in scaled.operands if x is not unscaled)
                value = writer.assign(operations.cast(writer.value(factor), factor.dtype, fold.dtype))
                scale = writer.assign(operations.operate(scaled.op, (scale, value), fold.dtype, fold.dtype))
            total = writer.assign(f"{total} * {scale}")
        writer.values[fold] = total
        if fold in self.products:
            with writer.scope():
                self._bind_feature(feature := self._feature_of(fold))
                store = self.products[fold]
                writer.store(store, writer.value(store.value), frozenset([*self.kernel.outer, feature]))
