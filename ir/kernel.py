"""The kernel IR that both backends read: loop axes, scalar expressions, and loads and stores at indices.

A kernel runs every point of its `outer` axes independently. A "reduce" or "scan" scalar folds all of its
`inner` axes, and a "dot" sums a product over one axis. How the loops are tiled is up to the backend.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import networkx as nx

from braze.ir import dtypes, symbolic
from braze.ir.graph import Preparation
from braze.ir.symbolic import Atom, Axis, Index
from braze.ir.value import Value

FOLDS = ("reduce", "scan", "dot")
_serials = itertools.count()


def new_axis(extent: Index) -> Axis:
    return Axis(f"a{next(_serials)}", extent)


@dataclass(eq=False)
class Storage:
    """A buffer of `size` elements. If it is `pieced`, several stores each write a part.

    One that is `panelled` holds a matrix as the CPU's matmul packs it.
    """

    dtype: dtypes.dtype
    size: Index
    pieced: bool = False
    panelled: bool = False

    @property
    def nbytes(self) -> Index:
        return self.size * self.dtype.itemsize


class Scalar:
    """One element's worth of work. `op` is an elementwise primitive's name, a fold, or one of these:

    "load" of `storage` at `index`, giving zero where its optional mask operand is false; "index", the
    value of `index`; "constant", which is `detail`; "number", the run-time number at position `detail`.
    A reduction's or scan's `detail` is how it combines, and a dot's is the axis that it sums over.
    """

    __slots__ = ("cost", "detail", "dtype", "index", "needs", "op", "operands", "serial", "storage")

    def __init__(
        self,
        op: str,
        operands: tuple[Scalar, ...],
        dtype: dtypes.dtype,
        cost: int,
        detail: Any,
        storage: Any,
        index: Index,
    ) -> None:
        self.op = op
        self.operands = operands
        self.dtype = dtype
        self.cost = cost
        self.detail = detail
        self.storage: Storage = storage
        self.index = index
        self.needs = operands + indirect_scalars(index)
        self.serial = next(_serials)


class Indirect(Atom):
    """A computed scalar inside an index, with the bounds that are known for it."""

    varies = True
    scalar: Scalar

    def __new__(cls, scalar: Scalar, low: Index | None = None, high: Index | None = None) -> Indirect:
        self = super().__new__(cls, f"v{scalar.serial}")
        self.scalar, self.low, self.high = scalar, low, high
        return self


def indirect_scalars(index: Index) -> tuple[Scalar, ...]:
    if isinstance(index, int):
        return ()
    return tuple(atom.scalar for atom in symbolic.atoms(index) if isinstance(atom, Indirect))


class Scalars:
    """Makes scalars, one object for equal ones, so that fused kernels share their common work."""

    def __init__(self) -> None:
        self.known: dict[Any, Scalar] = {}

    def make(
        self,
        op: str,
        operands: Sequence[Scalar],
        dtype: dtypes.dtype,
        cost: int = 0,
        detail: Any = None,
        storage: Storage | None = None,
        index: Index = 0,
    ) -> Scalar:
        operands = tuple(operands)
        if op == "index" and isinstance(index, int):
            op, detail, index = "constant", index, 0
        key = (op, operands, dtype, repr(detail), storage, index)
        return self.known.get(key) or self.known.setdefault(
            key, Scalar(op, operands, dtype, cost, detail, storage, index)
        )

    def load(self, storage: Storage, index: Index, mask: Scalar | None = None) -> Scalar:
        return self.make("load", [mask] if mask else [], storage.dtype, 1, None, storage, index)

    def of_index(self, index: Index) -> Scalar:
        return self.make("index", (), dtypes.int64, 1, index=index)


def scalars_in_order(roots: Iterable[Scalar], stop: Callable[[Scalar], bool] | None = None) -> list[Scalar]:
    """Return what `roots` need, needs first, not looking behind scalars that `stop` accepts."""
    order: dict[Scalar, None] = {}

    # A kernel's size is capped, which bounds this recursion.
    def visit(scalar: Scalar) -> None:
        if scalar not in order:
            if stop is None or not stop(scalar):
                for needed in scalar.needs:
                    visit(needed)
            order[scalar] = None

    for root in roots:
        visit(root)
    return list(order)


@dataclass(frozen=True, eq=False)
class Store:
    """Write `value` at `index`; a scatter may `combine` it with what is there."""

    storage: Storage
    index: Index
    value: Scalar
    combine: str | None = None

    @property
    def needs(self) -> tuple[Scalar, ...]:
        return (self.value, *indirect_scalars(self.index))


class Form(enum.Enum):
    MAP = "map"  # No inner axes.
    REDUCE = "reduce"  # Stores are per outer point or, in a row kernel, per element.
    SCAN = "scan"  # One inner axis.
    # Outer axes: batch, row, column. One "dot" of two loads, then an epilogue. An operand's index is a sum
    # of one part for each axis, and for one operand at least the parts are plain strides.
    # Where the hardware `decodes`, the right operand may instead be an expression of loads. Where it has
    # `aligned_elements`, a convolution's loads may be masked, and a third operand says if it may use tf32.
    DOT = "dot"
    # Outer axes: batch, query. Inner axis: key. A row kernel whose inputs include scores: dots of two loads,
    # with a third operand that is false where the key may be left out. Each store is a dot of a value of
    # the row kernel and a load, over the keys or over the queries. `features` are the further axes.
    ATTENTION = "attention"
    SCATTER = "scatter"  # Writes at different inner points may collide; at different outer points, never.


@dataclass(frozen=True, eq=False)
class Kernel:
    form: Form
    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    stores: tuple[Store, ...]
    overwrites: bool = False  # It writes over what an earlier kernel put in the same storage.
    check: Value | None = None  # Its one store holds the value that fails this check, if any does.
    fastest: Axis | None = None  # The axis that runs along memory, once `arrange` has chosen it.

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.outer + self.inner

    @cached_property
    def features(self) -> list[Axis]:
        dots = [scalar for scalar in self.scalars if scalar.op == "dot"]
        axes = [x.detail for x in dots] + [x for store in self.stores for x in sorted(axes_in(store.index))]
        return [axis for axis in dict.fromkeys(axes) if axis not in self.axes] if dots else []

    @cached_property
    def scalars(self) -> list[Scalar]:
        return scalars_in_order(needed for store in self.stores for needed in store.needs)

    @cached_property
    def loads(self) -> list[Scalar]:
        return [scalar for scalar in self.scalars if scalar.op == "load"]

    @cached_property
    def reads(self) -> list[Storage]:
        return list(dict.fromkeys(load.storage for load in self.loads))

    @cached_property
    def writes(self) -> list[Storage]:
        return list(dict.fromkeys(store.storage for store in self.stores))

    @property
    def accesses(self) -> list[Scalar | Store]:
        return [*self.loads, *self.stores]

    @property
    def indices(self) -> Iterator[Index]:
        yield from (scalar.index for scalar in self.scalars if scalar.op in ("load", "index"))
        yield from (store.index for store in self.stores)

    @cached_property
    def dependence(self) -> dict[Scalar, frozenset[Axis]]:
        """The axes that each scalar varies along."""
        found: dict[Scalar, frozenset[Axis]] = {}
        for scalar in self.scalars:
            axes = axes_in(scalar.index).union(*(found[needed] for needed in scalar.needs))
            if scalar.op == "dot" and self.form is Form.ATTENTION:
                axes = axes.union(self.axes) - {scalar.detail}
            elif scalar.op in FOLDS:
                # A fold belongs to an outer point even if its operand happens not to vary there.
                axes = frozenset(self.axes if scalar.op == "scan" else self.outer)
            found[scalar] = axes
        return found

    def axes_of(self, index: Index) -> frozenset[Axis]:
        return axes_in(index).union(*(self.dependence[scalar] for scalar in indirect_scalars(index)))

    @cached_property
    def level(self) -> dict[Scalar, int]:
        """How many passes over the inner axes must finish before each scalar is known."""
        found: dict[Scalar, int] = {}
        for scalar in self.scalars:
            found[scalar] = max((found[x] for x in scalar.needs), default=0) + (scalar.op == "reduce")
        return found

    def per_element(self, store: Store) -> bool:
        return not self.axes_of(store.index).isdisjoint(self.inner)

    @cached_property
    def passes(self) -> list[tuple[list[Scalar], list[Store]]]:
        """The reductions and stores of each pass over the inner axes.

        Stores all wait for the last pass, so that a kernel may overwrite what it reads.
        """
        stores = [store for store in self.stores if self.form is not Form.REDUCE or self.per_element(store)]
        reductions = [scalar for scalar in self.scalars if scalar.op == "reduce"]
        count = max([self.level[x] for x in reductions] + [self.level[x.value] + 1 for x in stores])
        return [
            ([x for x in reductions if self.level[x] == number], stores if number == count else [])
            for number in range(1, count + 1)
        ]

    def stride(self, index: Index, axis: Axis) -> Index | None:
        """Return how far `index` moves for a step along `axis`, or None if that is not one fixed amount."""
        for monomial in symbolic.terms_of(index):
            for atom in monomial:
                if atom.varies and type(atom) is not Axis and axis in self.axes_of(atom.index):
                    return None
            if monomial.count(axis) > 1:
                return None
        step = symbolic.coefficient(index, axis)
        return None if symbolic.varies(step) else step

    def crossing(self, access: Scalar | Store, lane: Axis) -> Axis | None:
        """Return the other axis that a map's load runs along, if it can be transposed a tile at a time."""
        if self.form is not Form.MAP or isinstance(access, Store) or access.operands:
            return None
        if access.dtype is not dtypes.float32 or self.stride(access.index, lane) in (None, 0, 1):
            return None
        along = [axis for axis in self.outer if self.stride(access.index, axis) == 1]
        return along[0] if along and symbolic.hint(along[0].extent) >= 4 else None

    @cached_property
    def copied(self) -> Storage | None:
        """The storage that this kernel merely copies, if that is all it does."""
        store = self.stores[0]
        plain = self.form is Form.MAP and len(self.stores) == 1 and not self.overwrites
        if plain and store.value.op == "load" and not store.value.operands:
            source = store.value.storage
            whole = symbolic.same(source.size, store.storage.size) and symbolic.same(
                source.size, count(self.outer)
            )
            if whole and symbolic.same(store.index, store.value.index):
                return source
        return None

    def rewritten(
        self,
        scalars: Scalars,
        axes: Mapping[Axis, Index],
        change: Callable[[Scalar], Scalar] | None = None,
        **fields: Any,
    ) -> Kernel:
        """Return the kernel with axes replaced by indices, and then each scalar by `change` of it."""
        new: dict[Scalar, Scalar] = {}

        def swap(atom: Atom) -> Index | None:
            if isinstance(atom, Indirect):
                return Indirect(new[atom.scalar], atom.low, atom.high).index
            return axes.get(atom) if isinstance(atom, Axis) else None

        for old in self.scalars:
            operands, index = [new[x] for x in old.operands], symbolic.substitute(old.index, swap)
            made = scalars.make(old.op, operands, old.dtype, old.cost, old.detail, old.storage, index)
            new[old] = made if change is None else change(made)
        stores = [
            replace(x, index=symbolic.substitute(x.index, swap), value=new[x.value]) for x in self.stores
        ]
        return replace(self, stores=tuple(stores), **fields)


def axes_in(index: Index) -> frozenset[Axis]:
    return frozenset(atom for atom in symbolic.atoms(index) if isinstance(atom, Axis))


def dot_of(kernel: Kernel) -> Scalar:
    return next(scalar for scalar in kernel.scalars if scalar.op == "dot")


def count(axes: Iterable[Axis]) -> Index:
    return symbolic.product(axis.extent for axis in axes)


@dataclass(frozen=True, eq=False)
class HostStep:
    """A call of NumPy between kernels."""

    node: Value
    reads: list[Storage]
    writes: list[Storage]


class RoutineStep(HostStep):
    """Likewise a step over whole buffers, but in generated code."""

    check = None


class LoopStep(HostStep):
    """Runs the plan of its node's body once for each row."""


def title_of(step: Kernel | HostStep) -> str:
    return {Kernel: "kernel", HostStep: "host", RoutineStep: "routine", LoopStep: "loop"}[type(step)]


@dataclass(frozen=True)
class Schedule:
    """A graph as kernels and host steps, in an order that respects their dependencies."""

    inputs: list[Storage]
    number_types: list[dtypes.dtype]
    outputs: list[Storage]
    donated: list[Storage]
    steps: list[Kernel | HostStep]
    scalars: Scalars = field(default_factory=Scalars)
    preparations: Sequence[Preparation] = ()  # What gives the last of the inputs.

    def dependencies(self) -> nx.DiGraph:
        """Return the steps' positions, each with its `step`, and edges from those it must follow."""
        network = nx.DiGraph()
        writers: dict[Storage, list[int]] = {}
        for position, step in enumerate(self.steps):
            network.add_node(position, step=step)
            overwritten = step.writes if isinstance(step, Kernel) and step.overwrites else []
            for storage in step.reads + overwritten:
                for writer in writers.get(storage, ()):
                    network.add_edge(writer, position)
            for storage in step.writes:
                writers.setdefault(storage, []).append(position)
        return network


def is_fallible(step: Kernel | HostStep) -> bool:
    """A loop cannot fail, but it can be interrupted, and so must come before any input is overwritten."""
    return step.check is not None if isinstance(step, (Kernel, RoutineStep)) else True
