"""Triton source for maps, reductions, scans and scatters. Block sizes come from the sizes and the strides."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from braze.backends.triton import operations
from braze.backends.triton.writer import Options, TritonCode, Writer, full_count, power_of_two_above
from braze.ir import dtypes
from braze.ir.kernel import Kernel, Scalar, Store
from braze.ir.primitives.reductions import identity
from braze.ir.symbolic import Axis, Index, ceildiv, hint

BLOCK = 1024  # Eight elements for each thread of four warps: two 128-bit loads.
TRANSPOSING_SIDE = 32
WHOLE_ROW = 8192  # A row up to this long stays in registers through all passes.
ROW_STEP = 2048
COLUMNS = 64
PROGRAMS = 264  # Two for each multiprocessor of a large GPU.


def _block(size: Index, most: int) -> int:
    return min(most, power_of_two_above(size if isinstance(size, int) else max(hint(size), 256)))


def _warps(elements: int) -> int:
    return min(max(elements // 256, 1), 4) if elements <= 2048 else min(elements // 512, 16)


def _bind_flat(writer: Writer, axes: Sequence[Axis], most: int) -> tuple[int, Index]:
    """Cover axes with a one-dimensional block. Return its size and the number of programs."""
    if not axes:
        return 1, 1
    block = _block(full_count(axes), most)
    writer.bind(axes, writer.arange(f"program * {block}", block), block, "x")
    return block, ceildiv(full_count(axes), block)


def map_kernel(kernel: Kernel, options: Options) -> list[TritonCode]:
    writer, axes, side = Writer(kernel), kernel.outer, TRANSPOSING_SIDE
    transposes = len(axes) > 1 and min(hint(axis.extent) for axis in axes[-2:]) >= side // 2
    transposes = transposes and any(
        kernel.stride(x.index, axes[-2]) == 1 and kernel.stride(x.index, axes[-1]) != 0
        for x in kernel.accesses
    )
    if transposes:
        across = ceildiv(axes[-1].extent, side)
        writer.bind(
            axes[:-1],
            writer.arange(f"program // {writer.factor(across)} * {side}", side, "[:, None]"),
            side,
            "y",
        )
        writer.bind(
            axes[-1:],
            writer.arange(f"program % {writer.factor(across)} * {side}", side, "[None, :]"),
            side,
            "x",
        )
        block, programs = side * side, across * ceildiv(full_count(axes[:-1]), side)
    else:
        block, programs = _bind_flat(writer, axes, BLOCK)
    writer.store_all(kernel.stores, options.in_place and transposes)
    return [writer.finish(programs, _warps(block))]


def scatter_kernel(kernel: Kernel, options: Options) -> list[TritonCode]:
    writer, (store,) = Writer(kernel), kernel.stores
    dtype, every = store.storage.dtype, frozenset(kernel.axes)
    atomic = store.combine == "sum" and (dtype.is_floating_point or dtype.itemsize >= 4)
    # As in PyTorch, colliding writes land in any order unless the user asks for determinism.
    order_matters = bool(kernel.inner) and (store.combine is None or dtype.is_floating_point)
    if (atomic or store.combine is None) and not (options.deterministic and order_matters):
        block, programs = _bind_flat(writer, kernel.inner + kernel.outer, BLOCK)
        zeros = (
            f" + tl.zeros([{block}], tl.int32)"
            if kernel.axes and kernel.axes_of(store.index) != every
            else ""
        )
        writer.store(store, writer.value(store.value), every, "atomic_add" if atomic else "store", zeros)
        return [writer.finish(programs, _warps(block))]
    # Each program takes the points that may collide in turn.
    block, programs = _bind_flat(writer, kernel.outer, 128)
    with writer.loop(full_count(kernel.inner), 1) as position:
        writer.bind(kernel.inner, f"{position} + tl.full([], 0, {writer.index_type})", 1, "r")
        new = writer.value(store.value)
        if store.combine is not None:
            old = writer.assign(operations.from_memory(writer.raw_load(store.storage, store.index), dtype))
            new = writer.assign(
                operations.operate(operations.COMBINERS[store.combine], (old, new), dtype, dtype)
            )
        writer.store(store, new, every)
        writer.line("tl.debug_barrier()")
    return [writer.finish(programs, 1)]


def _tile(kernel: Kernel) -> tuple[int, int]:
    """Return how many outer and inner points a program holds at a time."""
    results, row = full_count(kernel.outer), full_count(kernel.inner)
    if kernel.fastest in kernel.outer:
        height = _block(results, max(COLUMNS, BLOCK // _block(row, BLOCK)))
        totals = sum(scalar.dtype.itemsize for scalar in kernel.scalars if scalar.op == "reduce")
        return height, _block(row, (2 * BLOCK if totals <= 8 else BLOCK) // height)
    # Few enough live values that a whole row of each fits in registers.
    whole = WHOLE_ROW if len(kernel.passes) > 1 and len(kernel.reads) <= 3 else ROW_STEP
    length = _block(row, whole if hint(row) <= whole else ROW_STEP)
    return min(
        max(BLOCK // length, 1), _block(max(hint(results) // PROGRAMS, 32 // length, 1), BLOCK)
    ), length


def _folded_in(fold: Scalar, loops: bool, row: Index) -> dtypes.dtype:
    """Long float32 chains of additions would drift."""
    if fold.dtype.is_floating_point:
        long = fold.op == "scan" or (loops and fold.detail == "sum" and hint(row) > 1 << 15)
        return dtypes.float64 if long and fold.detail in ("sum", "prod") else fold.dtype
    return operations.folded_type(fold.dtype)


def folding_kernel(kernel: Kernel, options: Options) -> list[TritonCode]:
    writer, (height, length) = Writer(kernel), _tile(kernel)
    results, row, shape = full_count(kernel.outer), full_count(kernel.inner), f"{height}, {length}"
    loops = not (isinstance(row, int) and row <= length)
    if kernel.outer:
        writer.bind(kernel.outer, writer.arange(f"program * {height}", height, "[:, None]"), height, "x")
    else:
        shape = str(length)
    dim = 1 if kernel.outer else 0

    @contextlib.contextmanager
    def along_row() -> Iterator[None]:
        with writer.loop(row, length) if loops else contextlib.nullcontext("0") as start:
            if kernel.inner[0] not in writer.atoms:
                offset = writer.arange(start, length, "[None, :]" * dim)
                writer.bind(kernel.inner, offset, length, "r")
            yield

    def operand(fold: Scalar, dtype: dtypes.dtype) -> str:
        value, mask = writer.value(fold.operands[0]), writer.mask(frozenset(kernel.inner))
        value = value if dtype is fold.dtype else operations.cast(value, fold.dtype, dtype)
        value = f"tl.broadcast_to({value}, [{shape}])"
        return writer.assign(f"tl.where({mask}, {value}, {start_of(fold, dtype)})" if mask else value)

    def start_of(fold: Scalar, dtype: dtypes.dtype, own_shape: str = "") -> str:
        return operations.constant(identity(fold.detail, fold.dtype), dtype, own_shape)

    def combined(fold: Scalar, dtype: dtypes.dtype, first: str, second: str) -> str:
        return operations.operate(operations.COMBINERS[fold.detail], (first, second), dtype, dtype)

    def across(fold: Scalar, value: str) -> str:
        return operations.fold(fold.detail, value, str(dim), keep=bool(kernel.outer))

    def finish(fold: Scalar, dtype: dtypes.dtype, value: str) -> None:
        writer.values[fold] = writer.assign(operations.cast(writer.assign(value), dtype, fold.dtype))

    for reductions, stores in kernel.passes:
        folds = reductions + [scalar for scalar in kernel.scalars if scalar.op == "scan"]
        types = {fold: _folded_in(fold, loops, row) for fold in folds}
        writer.hoist(
            [*(fold.operands[0] for fold in folds), *(needed for store in stores for needed in store.needs)]
        )
        totals = {}
        for fold, dtype in types.items() if loops else ():
            carried = shape if fold.op == "reduce" else f"{height}, 1" if kernel.outer else ""
            totals[fold] = writer.assign(start_of(fold, dtype, carried), "total")
        with along_row():
            for fold, dtype in types.items():
                value = operand(fold, dtype)
                if fold.op == "scan":
                    helper = operations.FOLD_HELPERS.get(fold.detail)
                    running = (
                        f"tl.associative_scan({value}, {dim}, {helper})"
                        if helper
                        else f"tl.cumsum({value}, {dim})"
                    )
                    finish(
                        fold,
                        dtype,
                        combined(fold, dtype, totals[fold], writer.assign(running)) if loops else running,
                    )
                    value = writer.assign(across(fold, value)) if loops else value
                elif not loops:
                    finish(fold, dtype, across(fold, value))
                if loops:
                    writer.line(f"{totals[fold]} = {combined(fold, dtype, totals[fold], value)}")
            writer.store_all(stores, options.in_place)
        for fold in reductions if loops else ():
            finish(fold, types[fold], across(fold, totals[fold]))
    per_row: list[Store] = [
        store for store in kernel.stores if all(store not in own for _, own in kernel.passes)
    ]
    writer.store_all(per_row, options.in_place)
    return [writer.finish(ceildiv(results, height), _warps(height * length))]
