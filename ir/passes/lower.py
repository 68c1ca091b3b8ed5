"""Turn each stored value into kernels, with the rest computed inline. Needs a simplified graph.

A value whose layout is free takes the fastest dimension of the data that it is computed from, so that a
layout such as channels-last passes through a network and is undone only where a result leaves the plan.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from braze.ir import dtypes, notes, symbolic
from braze.ir.graph import Graph
from braze.ir.kernel import (
    Form,
    HostStep,
    Indirect,
    Kernel,
    LoopStep,
    RoutineStep,
    Scalar,
    Scalars,
    Schedule,
    Storage,
    Store,
    indirect_scalars,
    new_axis,
    scalars_in_order,
)
from braze.ir.loops import LOOP
from braze.ir.passes.choose_stored import choose_stored
from braze.ir.primitives.attention import SCORES
from braze.ir.primitives.complex_numbers import INTERLEAVE
from braze.ir.primitives.convolution import PIXEL_ROWS
from braze.ir.primitives.markers import PICK
from braze.ir.primitives.reductions import PANELS
from braze.ir.primitives.sources import CONSTANT, IOTA, NUMBER, PARAMETER
from braze.ir.primitives.views import RESHAPE
from braze.ir.symbolic import Axis, Expr, Index, Shape, hint, nonnegative, ravel, same
from braze.ir.value import Kind, Value

Point = tuple[Index, ...]

# A dimension shorter than this is not worth running vectors along.
SHORTEST_FASTEST = 8


def lower(graph: Graph, donated: Sequence[int], decodes: bool = False) -> Schedule:
    # A buffer has no shape, so an output that reshapes a value can be that value's own buffer.
    bare = [x.operands[0] if x.primitive is RESHAPE else x for x in graph.outputs]
    lowering = _Lowering(graph, bare, decodes)
    steps = [step for node in graph.nodes if node in lowering.stored for step in lowering.steps_for(node)]
    outputs: dict[Storage, None] = {}
    for node in bare:
        storage = lowering.storage(node)
        if node.primitive is PARAMETER or storage in outputs:
            storage = Storage(node.dtype, node.numel())
            steps += lowering.written(node, storage)
        outputs[storage] = None
    inputs = [lowering.storage(node) for node in graph.inputs]
    if listener := notes.listener.get():
        listener.storages, listener.fastest = lowering.storages, lowering.fastest
    number_types = [node.dtype for node in graph.numbers]
    overwritable = [inputs[position] for position in donated]
    return Schedule(
        inputs, number_types, list(outputs), overwritable, steps, lowering.scalars, graph.preparations
    )


def _space(shape: Shape) -> tuple[Point, list[Axis | None]]:
    """Return a point that ranges over `shape`, and each dimension's axis; one of size 1 needs none."""
    axes = [None if same(extent, 1) else new_axis(extent) for extent in shape]
    return tuple(0 if axis is None else axis.index for axis in axes), axes


def _present(axes: Sequence[Axis | None]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis is not None)


def _moves_with(index: Index) -> set[object]:
    """Return the atoms of an index, and those that the positions which it looks up depend on."""
    own = set(symbolic.atoms(index))
    looked_up = scalars_in_order(indirect_scalars(index))
    return {*own, *(atom for x in looked_up if x.op in ("load", "index") for atom in symbolic.atoms(x.index))}


def _is_empty(node: Value) -> bool:
    return any(same(extent, 0) for extent in node.shape)


class _Lowering:
    def __init__(self, graph: Graph, outputs: list[Value], decodes: bool) -> None:
        self.outputs = set(outputs)
        self.stored = choose_stored(graph, outputs, decodes)
        self.fastest: dict[Value, int] = {}  # The dimension that lies last in memory, if not the last.
        self.panelled = {node.operands[0] for node in graph.nodes if node.primitive is PANELS}
        self.keys: Axis  # Of the attention kernel being lowered.
        self.scalars = Scalars()
        self.storages: dict[Value | tuple[Value, int], Storage] = {}
        self.number_positions = {node: position for position, node in enumerate(graph.numbers)}
        self.elements: dict[tuple[Value, Point, Scalar | None], Scalar] = {}

    def storage(self, node: Value) -> Storage:
        key = (node.operands[0], node.attributes["position"]) if node.primitive is PICK else node
        if key not in self.storages:
            pieced = node.kind in (Kind.CONCAT, Kind.UPDATE, Kind.SCATTER, Kind.MIX)
            self.storages[key] = Storage(node.dtype, node.numel(), pieced, node in self.panelled)
        return self.storages[key]

    def place(self, node: Value, at: Sequence[Index]) -> Index:
        if (dim := self.fastest.get(node)) is None:
            return ravel(at, node.shape)
        return (
            ravel((*at[:dim], *at[dim + 1 :]), node.shape[:dim] + node.shape[dim + 1 :]) * node.shape[dim]
            + at[dim]
        )

    def follow_layout(self, node: Value, value: Scalar, axes: Sequence[Axis | None]) -> bool:
        """Lay `node` out as a load that moves with each of its `axes`. Return whether there is one."""
        present = _present(axes)
        if not self.stored[node] or len(present) < 2:
            return True
        loads = [x.index for x in scalars_in_order([value]) if x.op == "load"]
        loads = [index for index in loads if _moves_with(index).issuperset(present)]
        for index in loads:
            for axis in present[:-1]:
                along = same(symbolic.coefficient(index, axis), 1)
                if along and hint(axis.extent) >= SHORTEST_FASTEST:
                    self.fastest[node] = axes.index(axis)
                    return True
        return bool(loads)

    def element(self, node: Value, at: Sequence[Index], mask: Scalar | None = None) -> Scalar:
        """Return `node` at a point. Where `mask` is false the point may lie outside, and nothing is read."""
        if node in self.stored:
            return self.scalars.load(self.storage(node), self.place(node, at), mask if node.shape else None)
        key = (node, tuple(at), mask)
        if key not in self.elements:
            self.elements[key] = self.computed(node, at, mask)
        return self.elements[key]

    def computed(self, node: Value, at: Sequence[Index], mask: Scalar | None) -> Scalar:
        make, operands = self.scalars.make, node.operands
        if node.primitive is CONSTANT:
            value = node.attributes["value"]
            return (
                self.scalars.of_index(value)
                if isinstance(value, Expr)
                else make("constant", (), node.dtype, 0, value)
            )
        if node.primitive is NUMBER:
            return make("number", (), node.dtype, 0, self.number_positions[node])
        if node.primitive is IOTA:
            return self.scalars.of_index(at[0])
        if node.kind is Kind.ELEMENTWISE:
            elements = [self.element(operand, at, mask) for operand in operands]
            return make(node.primitive.name, elements, node.dtype, node.primitive.cost)
        if node.kind is Kind.VIEW:
            assert node.primitive.locate is not None
            if node.primitive is PIXEL_ROWS:
                image, *pixel, channel = node.primitive.locate(node, at)
                inside = self.both(mask, self.inside(pixel, operands[0].shape[1:]))
                return self.element(operands[0], (image, *pixel, channel), inside)
            starts = [self.start(start, node, operands[0]) for start in operands[1:]]
            return self.element(operands[0], node.primitive.locate(node, at, *starts), mask)
        if node.kind is Kind.GATHER:
            return self.element(
                operands[0], self.coordinates(operands[1:], operands[0].shape, at, mask), mask
            )
        if node.primitive is SCORES:
            depth = new_axis(operands[0].shape[-1])
            parts = [*self.factors(node, at, depth), self.element(operands[2], at)]
            return make("dot", parts, node.dtype, 0, depth)
        if node.kind is Kind.SCORES:
            element = self.element(operands[0], (*at[:-1], self.keys.index))
            return make("reduce", [element], node.dtype, 2, node.attributes["combine"])
        return self.padded(node, at, mask) if node.kind is Kind.PAD else self.element(operands[0], at, mask)

    def factors(self, node: Value, at: Sequence[Index], depth: Axis) -> tuple[Scalar, Scalar]:
        left = self.element(node.operands[0], (*at[:-1], depth.index))
        return left, self.element(node.operands[1], (*at[:-2], depth.index, at[-1]))

    def start(self, start: Value, part: Value, whole: Value) -> Index:
        dim, step = part.attributes["dim"], part.attributes["step"]
        return self.as_index(self.element(start, ()), whole.shape[dim] - 1 - (part.shape[dim] - 1) * step)

    def coordinates(
        self, indices: Sequence[Value], shape: Shape, at: Sequence[Index], mask: Scalar | None
    ) -> Point:
        return tuple(
            self.as_index(self.element(x, at, mask), extent - 1) for x, extent in zip(indices, shape)
        )

    def as_index(self, scalar: Scalar, highest: Index | None) -> Index:
        """Return a scalar that lies in [0, highest] as an index. Mere arithmetic becomes addressing."""
        index = folded(scalar)
        return Indirect(scalar, 0, highest).index if index is None else index

    def inside(self, at: Sequence[Index], shape: Shape) -> Scalar | None:
        """Return whether a point lies within a shape, or None if it must."""
        result, zero = None, self.scalars.of_index(0)
        for index, extent in zip(at, shape):
            for margin in (index, extent - 1 - index):
                if not nonnegative(margin):
                    test = self.scalars.make("le", (zero, self.scalars.of_index(margin)), dtypes.bool_, 1)
                    result = self.both(result, test)
        return result

    def both(self, first: Scalar | None, second: Scalar | None) -> Scalar | None:
        if first is None or second is None:
            return first or second
        return self.scalars.make("bitwise_and", (first, second), dtypes.bool_, 1)

    def padded(self, node: Value, at: Sequence[Index], mask: Scalar | None) -> Scalar:
        source, fill = node.operands
        shifted = [index - before for index, before in zip(at, node.attributes["before"])]
        inside = self.inside(shifted, source.shape)
        element = self.element(source, shifted, self.both(mask, inside))
        if inside is None:
            return element
        return self.scalars.make("where", (inside, element, self.element(fill, ())), node.dtype, 1)

    def written(self, node: Value, storage: Storage) -> list[Kernel]:
        """Return the kernel that fills all of `storage` with `node`."""
        at, axes = _space(node.shape)
        if _is_empty(node):
            return []
        return [
            Kernel(
                Form.MAP, _present(axes), (), (Store(storage, ravel(at, node.shape), self.element(node, at)),)
            )
        ]

    def steps_for(self, node: Value) -> Iterator[Kernel | HostStep]:
        if node.kind in (Kind.HOST, Kind.ROUTINE):
            kind = HostStep if node.kind is Kind.HOST else LoopStep if node.primitive is LOOP else RoutineStep
            yield kind(node, [self.storage(operand) for operand in node.operands], self.results(node))
        elif node.kind is Kind.ATTENTION:
            yield self.attention(node)
        elif node.primitive in (PARAMETER, PICK) or _is_empty(
            node.operands[0] if node.kind is Kind.CHECK else node
        ):
            return
        elif node.kind is Kind.MIX:
            yield self.interleave(node) if node.primitive is INTERLEAVE else self.mix(node)
        elif node.kind is Kind.CONCAT:
            yield from self.concat(node)
        elif node.kind in (Kind.UPDATE, Kind.SCATTER):
            yield from self.written(node.operands[0], self.storage(node))
            if not _is_empty(node.operands[1]):
                yield self.update(node) if node.kind is Kind.UPDATE else self.scatter(node)
        elif node.kind in (Kind.REDUCE, Kind.SCAN, Kind.CHECK):
            yield self.fold(node)
        elif node.kind is Kind.MATMUL:
            (at, axes), depth = _space(node.shape), new_axis(node.operands[0].shape[-1])
            views = [x for factor in node.operands for x in (factor, *factor.operands[:1])]
            allowed = [x.attributes["tf32"] for x in views if x.primitive is PIXEL_ROWS][:1]
            tf32 = [self.scalars.make("constant", (), dtypes.bool_, 0, x) for x in allowed]
            value = self.scalars.make("dot", [*self.factors(node, at, depth), *tf32], node.dtype, 0, depth)
            store = Store(self.storage(node), self.place(node, at), value)
            yield Kernel(Form.DOT, _present(axes), (depth,), (store,))
        else:
            yield from self.mapped(node)

    def mapped(self, node: Value) -> Iterator[Kernel]:
        at, axes = _space(node.shape)
        value = self.computed(node, at, None)
        self.follow_layout(node, value, axes)
        kernel = Kernel(
            Form.MAP, _present(axes), (), (Store(self.storage(node), self.place(node, at), value),)
        )
        if kernel.copied is not None and node not in self.outputs:
            self.storages[node] = kernel.copied  # Its elements already lie as they should.
        else:
            yield kernel

    def results(self, node: Value) -> list[Storage]:
        fresh = [Storage(dtype, symbolic.product(shape)) for shape, dtype in node.attributes["results"]]
        self.storages.update(((node, position), storage) for position, storage in enumerate(fresh))
        return fresh

    def attention(self, node: Value) -> Kernel:
        at, axes = _space(node.operands[0].shape)
        *outer, self.keys = _present(axes)
        stores = []
        parts = zip(
            node.operands[::2], node.operands[1::2], node.attributes["transposed"], self.results(node)
        )
        for (tile, factor, transposed, storage), (shape, dtype) in zip(parts, node.attributes["results"]):
            kept, summed = (self.keys, outer[-1]) if transposed else (outer[-1], self.keys)
            feature = new_axis(shape[-1]).index
            operands = self.element(tile, at), self.element(factor, (*at[:-2], summed.index, feature))
            value = self.scalars.make("dot", operands, dtype, 0, summed)
            stores.append(Store(storage, ravel((*at[:-2], kept.index, feature), shape), value))
        return Kernel(Form.ATTENTION, tuple(outer), (self.keys,), tuple(stores))

    def fold(self, node: Value) -> Kernel:
        source, checks = node.operands[0], node.kind is Kind.CHECK
        at, axes = _space(source.shape)
        scans = node.kind is Kind.SCAN
        dims = (
            range(source.ndim) if checks else [node.attributes["dim"]] if scans else node.attributes["dims"]
        )
        outer = _present([axis for dim, axis in enumerate(axes) if dim not in dims])
        inner = _present([axes[dim] for dim in dims])
        value, form = self.element(source, at), Form.MAP
        if inner:
            combine = "max" if checks else node.attributes["combine"]
            value = self.scalars.make("scan" if scans else "reduce", [value], node.dtype, 2, combine)
            form = Form.SCAN if scans else Form.REDUCE
        place = at if scans else [0 if dim in dims else index for dim, index in enumerate(at)]
        if node.kind is Kind.REDUCE:
            self.follow_layout(node, value, [None if dim in dims else axis for dim, axis in enumerate(axes)])
        store = Store(self.storage(node), 0 if checks else self.place(node, place), value)
        return Kernel(form, outer, inner, (store,), check=node if checks else None)

    def concat(self, node: Value) -> Iterator[Kernel]:
        dim = node.attributes["dim"]
        start: Index = 0
        spaces = [_space(piece.shape) for piece in node.operands]
        values = [self.element(piece, at) for piece, (at, _) in zip(node.operands, spaces)]
        any(self.follow_layout(node, value, axes) for value, (_, axes) in zip(values, spaces))
        for piece, value, (at, axes) in zip(node.operands, values, spaces):
            index = self.place(node, (*at[:dim], start + at[dim], *at[dim + 1 :]))
            yield Kernel(Form.MAP, _present(axes), (), (Store(self.storage(node), index, value),))
            start = start + piece.shape[dim]

    def mix(self, node: Value) -> Kernel:
        (source,), matrix, dim = node.operands, node.attributes["matrix"], node.attributes["dim"]
        (at, axes), make, dtype = _space(source.shape[1:]), self.scalars.make, node.dtype
        slices = [self.element(source, (position, *at)) for position in range(len(matrix[0]))]
        self.follow_layout(node, slices[0], [*axes[:dim], None, *axes[dim:]])
        stores = []
        for position, row in enumerate(matrix):
            terms = [
                x if factor == 1 else make("mul", (x, make("constant", (), dtype, 0, factor)), dtype, 1)
                for factor, x in zip(row, slices)
                if factor
            ]
            total = functools.reduce(lambda *pair: make("add", pair, dtype, 1), terms)
            stores.append(
                Store(self.storage(node), self.place(node, (*at[:dim], position, *at[dim:])), total)
            )
        return Kernel(Form.MAP, _present(axes), (), tuple(stores))

    def interleave(self, node: Value) -> Kernel:
        at, axes = _space(node.shape[:-1])
        stores = [
            Store(self.storage(node), self.place(node, (*at, position)), self.element(part, at))
            for position, part in enumerate(node.operands)
        ]
        return Kernel(Form.MAP, _present(axes), (), tuple(stores))

    def update(self, node: Value) -> Kernel:
        _, new, start = node.operands
        dim, step = node.attributes["dim"], node.attributes["step"]
        at, axes = _space(new.shape)
        first = self.as_index(self.element(start, ()), node.shape[dim] - 1 - (new.shape[dim] - 1) * step)
        index = ravel((*at[:dim], first + at[dim] * step, *at[dim + 1 :]), node.shape)
        store = Store(self.storage(node), index, self.element(new, at))
        return Kernel(Form.MAP, _present(axes), (), (store,), overwrites=True)

    def scatter(self, node: Value) -> Kernel:
        _, new, *indices = node.operands
        at, axes = _space(new.shape)
        target = self.coordinates(indices, node.shape, at, None)
        store = Store(
            self.storage(node), ravel(target, node.shape), self.element(new, at), node.attributes["combine"]
        )
        if node.attributes.get("distinct"):
            return Kernel(Form.MAP, _present(axes), (), (store,), overwrites=True)
        # Points that differ along an axis which is itself a coordinate never write the same element.
        outer = tuple(axis for axis in _present(axes) if any(_is_shifted(axis, x) for x in target))
        inner = tuple(axis for axis in _present(axes) if axis not in outer)
        return Kernel(Form.SCATTER, outer, inner, (store,), overwrites=True)


def _is_shifted(axis: Axis, index: Index) -> bool:
    """Whether an index is the axis plus something that is the same at every point."""
    atoms = [x for x in symbolic.atoms(index - axis.index) if x.varies]
    return all(isinstance(x, Indirect) and x.scalar.op == "number" for x in atoms)


def folded(scalar: Scalar) -> Index | None:
    """Return integer arithmetic on indices as an index, or None if it is anything more."""
    if scalar.dtype is not dtypes.int64:
        return None
    if scalar.op in ("index", "constant"):
        return scalar.index if scalar.op == "index" else int(scalar.detail)
    if scalar.op not in ("add", "sub", "mul", "neg", "quotient", "fmod"):
        return None
    parts = []
    for operand in scalar.operands:
        if (part := folded(operand)) is None:
            if operand.op != "number":
                return None
            part = Indirect(operand).index
        parts.append(part)
    first, second = parts[0], parts[-1]
    if scalar.op in ("quotient", "fmod"):
        if symbolic.varies(second) or not (nonnegative(first) and nonnegative(second - 1)):
            return None
        return first // second if scalar.op == "quotient" else first % second
    if scalar.op == "mul":
        return first * second
    return first + second if scalar.op == "add" else first - second if scalar.op == "sub" else -first
