"""Turn each stored value into kernels, with the rest computed inline. Needs a simplified graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from braze.ir import dtypes, symbolic
from braze.ir.graph import Graph
from braze.ir.kernel import (
    Form,
    HostStep,
    Indirect,
    Kernel,
    Scalar,
    Scalars,
    Schedule,
    Storage,
    Store,
    new_axis,
)
from braze.ir.passes.choose_stored import choose_stored
from braze.ir.primitives.markers import PICK
from braze.ir.primitives.sources import CONSTANT, IOTA, NUMBER, PARAMETER
from braze.ir.primitives.views import RESHAPE
from braze.ir.symbolic import Axis, Expr, Index, Shape, nonnegative, ravel, same
from braze.ir.value import Kind, Value

Point = tuple[Index, ...]


def lower(graph: Graph, donated: Sequence[int]) -> Schedule:
    # A buffer has no shape, so an output that reshapes a value can be that value's own buffer.
    bare = [x.operands[0] if x.primitive is RESHAPE else x for x in graph.outputs]
    lowering = _Lowering(graph, choose_stored(graph, bare))
    steps = [step for node in graph.nodes if node in lowering.stored for step in lowering.steps_for(node)]
    outputs: dict[Storage, None] = {}
    for node in bare:
        storage = lowering.storage(node)
        if node.primitive is PARAMETER or storage in outputs:
            storage = Storage(node.dtype, node.numel())
            steps += lowering.written(node, storage)
        outputs[storage] = None
    inputs = [lowering.storage(node) for node in graph.inputs]
    number_types = [node.dtype for node in graph.numbers]
    return Schedule(
        inputs, number_types, list(outputs), [inputs[i] for i in donated], steps, lowering.scalars
    )


def _space(shape: Shape) -> tuple[Point, list[Axis | None]]:
    """Return a point that ranges over `shape`, and each dimension's axis; one of size 1 needs none."""
    axes = [None if same(extent, 1) else new_axis(extent) for extent in shape]
    return tuple(0 if axis is None else axis.index for axis in axes), axes


def _present(axes: Sequence[Axis | None]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis is not None)


def _is_empty(node: Value) -> bool:
    return any(same(extent, 0) for extent in node.shape)


class _Lowering:
    def __init__(self, graph: Graph, stored: set[Value]) -> None:
        self.stored = stored
        self.scalars = Scalars()
        self.storages: dict[Value | tuple[Value, int], Storage] = {}
        self.number_positions = {node: position for position, node in enumerate(graph.numbers)}
        self.elements: dict[tuple[Value, Point, Scalar | None], Scalar] = {}

    def storage(self, node: Value) -> Storage:
        key = (node.operands[0], node.attributes["position"]) if node.primitive is PICK else node
        if key not in self.storages:
            pieced = node.kind in (Kind.CONCAT, Kind.UPDATE, Kind.SCATTER)
            self.storages[key] = Storage(node.dtype, node.numel(), pieced)
        return self.storages[key]

    def element(self, node: Value, at: Sequence[Index], mask: Scalar | None = None) -> Scalar:
        """Return `node` at a point. Where `mask` is false the point may lie outside, and nothing is read."""
        if node in self.stored:
            return self.scalars.load(self.storage(node), ravel(at, node.shape), mask if node.shape else None)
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
            starts = [self.start(start, node, operands[0]) for start in operands[1:]]
            return self.element(operands[0], node.primitive.locate(node, at, *starts), mask)
        if node.kind is Kind.GATHER:
            return self.element(
                operands[0], self.coordinates(operands[1:], operands[0].shape, at, mask), mask
            )
        return self.padded(node, at, mask)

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
        folded = _folded(scalar)
        return Indirect(scalar, 0, highest).index if folded is None else folded

    def padded(self, node: Value, at: Sequence[Index], mask: Scalar | None) -> Scalar:
        source, fill = node.operands
        make, inside = self.scalars.make, None
        shifted = [index - before for index, before in zip(at, node.attributes["before"])]
        zero = self.scalars.of_index(0)
        for index, extent in zip(shifted, source.shape):
            for margin in (index, extent - 1 - index):
                if not nonnegative(margin):
                    test = make("le", (zero, self.scalars.of_index(margin)), dtypes.bool_, 1)
                    inside = test if inside is None else make("bitwise_and", (inside, test), dtypes.bool_, 1)
        if inside is None:
            return self.element(source, shifted, mask)
        both = inside if mask is None else make("bitwise_and", (mask, inside), dtypes.bool_, 1)
        return make(
            "where", (inside, self.element(source, shifted, both), self.element(fill, ())), node.dtype, 1
        )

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
        if node.kind is Kind.HOST:
            results = enumerate(node.attributes["results"])
            fresh = {
                (node, position): Storage(dtype, symbolic.product(shape))
                for position, (shape, dtype) in results
            }
            self.storages.update(fresh)  # type: ignore[arg-type]
            yield HostStep(node, [self.storage(operand) for operand in node.operands], list(fresh.values()))
        elif node.primitive in (PARAMETER, PICK) or _is_empty(
            node.operands[0] if node.kind is Kind.CHECK else node
        ):
            return
        elif node.kind is Kind.CONCAT:
            yield from self.concat(node)
        elif node.kind in (Kind.UPDATE, Kind.SCATTER):
            yield from self.written(node.operands[0], self.storage(node))
            if not _is_empty(node.operands[1]):
                yield self.update(node) if node.kind is Kind.UPDATE else self.scatter(node)
        elif node.kind in (Kind.REDUCE, Kind.SCAN, Kind.CHECK):
            yield self.fold(node)
        else:
            at, axes = _space(node.shape)
            form, inner, value = Form.MAP, (), None
            if node.kind is Kind.MATMUL:
                depth = new_axis(node.operands[0].shape[-1])
                left = self.element(node.operands[0], (*at[:-1], depth.index))
                right = self.element(node.operands[1], (*at[:-2], depth.index, at[-1]))
                form, inner, value = Form.DOT, (depth,), self.scalars.make("dot", (left, right), node.dtype)  # type: ignore[assignment]
            store = Store(self.storage(node), ravel(at, node.shape), value or self.computed(node, at, None))
            yield Kernel(form, _present(axes), inner, (store,))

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
        store = Store(self.storage(node), 0 if checks else ravel(place, node.shape), value)
        return Kernel(form, outer, inner, (store,), check=node if checks else None)

    def concat(self, node: Value) -> Iterator[Kernel]:
        dim = node.attributes["dim"]
        start: Index = 0
        for piece in node.operands:
            at, axes = _space(piece.shape)
            index = ravel((*at[:dim], start + at[dim], *at[dim + 1 :]), node.shape)
            yield Kernel(
                Form.MAP, _present(axes), (), (Store(self.storage(node), index, self.element(piece, at)),)
            )
            start = start + piece.shape[dim]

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
        # Points that differ along an axis which is itself a coordinate never write the same element.
        outer = tuple(axis for axis in _present(axes) if any(same(axis.index, x) for x in target))
        inner = tuple(axis for axis in _present(axes) if axis not in outer)
        store = Store(
            self.storage(node), ravel(target, node.shape), self.element(new, at), node.attributes["combine"]
        )
        return Kernel(Form.SCATTER, outer, inner, (store,), overwrites=True)


def _folded(scalar: Scalar) -> Index | None:
    """Return integer arithmetic on indices as an index, or None if it is anything more."""
    if scalar.dtype is not dtypes.int64:
        return None
    if scalar.op in ("index", "constant"):
        return scalar.index if scalar.op == "index" else int(scalar.detail)
    if scalar.op not in ("add", "sub", "mul", "neg", "quotient", "fmod"):
        return None
    parts = []
    for operand in scalar.operands:
        if (part := _folded(operand)) is None:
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
