"""Evaluates a kernel's scalars at one point of its loops, or at a vector of neighbouring points."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from braze.backends.interface import Interface, RoutineInterface
from braze.backends.llvm import operations
from braze.backends.llvm.builder import Builder, Operand, Register
from braze.ir import dtypes, symbolic
from braze.ir.kernel import FOLDS, Indirect, Kernel, RoutineStep, Scalar, Storage, Store, scalars_in_order
from braze.ir.symbolic import Atom, Axis, Index, Quotient

# Lanes this far apart are read with wide loads and a shuffle, which beats a gather.
WIDEST_SHUFFLED_STRIDE = 4
LINE = 64
# The processor's own prefetching stops at each page. This distance gained 10 to 25% on long rows.
PREFETCH_BYTES = 2048
ROUTINES = ("multiply_", "gather_", "transpose_")


@dataclass(frozen=True)
class KernelCode:
    """A module that defines `kernel(arguments, begin, end, scratch)`, which runs a range of `items`."""

    text: str
    interface: Interface
    items: Index
    item_work: Index  # Roughly the element-instructions in one item.
    scratch_bytes: Index
    routines: tuple[str, ...]  # The microkernels that it calls.

    @classmethod
    def of(
        cls, builder: Builder, interface: Interface, items: Index, work: Index, scratch: Index
    ) -> KernelCode:
        routines = tuple(name for name in builder.declarations if name.startswith(ROUTINES))
        return cls(sys.intern(builder.text()), interface, items, work, scratch, routines)


class Scratch:
    """Hands out a thread's scratch memory."""

    def __init__(self, address: Register) -> None:
        self.address = address
        self.size: Index = 0

    def reserve(self, size: Index, point: Point) -> Register:
        address = point.builder.at(self.address, "i8", point.size(self.size))
        whole = symbolic.exact_quotient(size, LINE) is not None
        self.size = self.size + (size if whole else symbolic.ceildiv(size, LINE) * LINE)
        return address


class Point:
    """The registers known at one place in the code. Inner loops extend a copy."""

    def __init__(
        self, builder: Builder, kernel: Kernel, pointers: dict[Storage, Register], interface: Interface
    ):
        self.builder = builder
        self.kernel = kernel
        self.pointers = pointers
        self.interface = interface
        self.values: dict[Scalar, Register] = {}
        self.atoms: dict[Atom, Register] = {}  # For the lane axis, the first lane's value.
        self.lane: Axis | None = None
        self.width = 1
        self.mask: Register | None = None
        self.prefetched: frozenset[Storage] = frozenset()

    def __copy__(self) -> Point:
        twin = object.__new__(Point)
        twin.__dict__.update(self.__dict__)
        return twin

    def at(self, axis: Axis, position: Operand, width: int = 1, mask: Register | None = None) -> Point:
        inner = copy.copy(self)
        inner.values, inner.atoms = dict(self.values), self.atoms | {axis: self.builder.integer(position)}
        if width > 1:
            inner.lane, inner.width, inner.mask = axis, width, mask
        return inner

    def within(self, kernel: Kernel, pointers: dict[Storage, Register]) -> Point:
        """Return this place as a point of a kernel that runs inside this one, with buffers of its own."""
        inner = copy.copy(self)
        inner.kernel, inner.pointers = kernel, self.pointers | pointers
        numbers = {x.detail: self.values[x] for x in self.interface.numbers}
        inner.values = {x: numbers[x.detail] for x in kernel.scalars if x.op == "number"}
        return inner

    def beside(self, column: Point) -> Point:
        """Return the point that has this one's axes and the lanes of `column`."""
        both = copy.copy(column)
        both.values, both.atoms = self.values | column.values, self.atoms | column.atoms
        return both

    def size(self, index: Index) -> Operand:
        return index if isinstance(index, int) else self.index(index)

    def index(self, index: Index, lanes: bool = False) -> Register:
        """Return an index at the first lane or, with `lanes`, at each."""
        total = None
        for monomial, factor in symbolic.terms_of(index).items():
            term = None if factor == 1 and monomial else self.builder.integer(factor)
            for atom in monomial:
                value = self._atom(atom, lanes)
                term = value if term is None else term * value
            assert term is not None
            total = term if total is None else total + term
        return self.builder.integer(0) if total is None else total

    def _atom(self, atom: Atom, lanes: bool) -> Register:
        builder = self.builder
        if isinstance(atom, Indirect):
            return self.value(atom.scalar)
        if atom == self.lane and lanes:
            return self.atoms[atom] + builder.sequence(range(self.width), "i64")
        if atom in self.atoms:
            return self.atoms[atom]
        first, second = (self.index(part, lanes) for part in atom.parts)
        if not isinstance(atom, Quotient):
            result = builder.minimum(first, second)
        elif symbolic.nonnegative(atom.parts[0]):
            result = first // second
        else:
            result = _floor_divided(first, second)
        if self.lane not in self.kernel.axes_of(atom.index):
            self.atoms[atom] = result
        return result

    def hoist(self, roots: Iterable[Scalar]) -> None:
        """Evaluate whatever `roots` need that the axes bound so far decide, ahead of the next loop."""
        blocked: set[Scalar] = set()
        for scalar in scalars_in_order(roots, self.values.__contains__):
            if scalar in self.values:
                continue
            decided = self.kernel.dependence[scalar] <= self.atoms.keys()
            if decided and scalar.op not in FOLDS and blocked.isdisjoint(scalar.needs):
                self.value(scalar)
                continue
            blocked.add(scalar)
            for atom in symbolic.atoms(scalar.index):
                plain = atom.parts and not any(isinstance(x, Indirect) for x in symbolic.atoms(atom.index))
                if plain and self.kernel.axes_of(atom.index) <= self.atoms.keys() - {self.lane}:
                    self._atom(atom, False)

    def value(self, scalar: Scalar) -> Register:
        if scalar not in self.values:
            self.values[scalar] = self._evaluate(scalar)
        return self.values[scalar]

    def _evaluate(self, scalar: Scalar) -> Register:
        if scalar.op == "constant":
            return self.builder.constant(scalar.detail, operations.register_type(scalar.dtype))
        if scalar.op == "index":
            return self.index(scalar.index, lanes=True)
        if scalar.op == "load":
            return self.load(
                scalar.storage, scalar.index, self.value(scalar.operands[0]) if scalar.operands else None
            )
        operands = [self.value(operand) for operand in scalar.operands]
        return operations.operate(scalar.op, operands, scalar.operands[-1].dtype, scalar.dtype)

    def lane_stride(self, index: Index) -> int | None:
        stride = 0 if self.lane is None else self.kernel.stride(index, self.lane)
        return stride if isinstance(stride, int) else None

    def address(self, storage: Storage, index: Index, lanes: bool = False) -> Register:
        offset = self.index(index - self.interface.offsets.get(storage, 0), lanes)
        return self.builder.at(self.pointers[storage], operations.memory_type(storage.dtype), offset)

    def load(self, storage: Storage, index: Index, mask: Register | None = None) -> Register:
        return operations.from_memory(self.load_bits(storage, index, mask), storage.dtype)

    def load_bits(self, storage: Storage, index: Index, mask: Register | None = None) -> Register:
        builder, element, width = self.builder, operations.memory_type(storage.dtype), self.width
        stride = self.lane_stride(index)
        if stride == 0 and (mask is None or mask.width == 1):
            return builder.load(self.address(storage, index), element, 1, mask)
        if self.mask is not None:
            mask = self.mask if mask is None else mask & self.mask
        mask = mask and builder.splat(mask, width)
        if stride == 1:
            address = self.address(storage, index)
            bits = builder.load(address, element, width, mask)
            if storage in self.prefetched:
                builder.prefetch(builder.at(address, "i8", PREFETCH_BYTES))
        elif stride == -1:
            backward = range(width - 1, -1, -1)
            start = builder.at(self.address(storage, index), element, 1 - width)
            bits = builder.load(start, element, width, mask and builder.shuffle(mask, mask, backward))
            bits = builder.shuffle(bits, bits, backward)
        elif (
            stride is not None and 1 < stride <= WIDEST_SHUFFLED_STRIDE and builder.target.vector_bytes == 64
        ):
            # Masking the gaps keeps the load from running past the last lane's element.
            wanted = mask or builder.constant(1, "i1", width)
            span = range(width * (2 if stride == 2 else 4))
            lanes = [i // stride if i % stride == 0 and i < width * stride else width for i in span]
            spread = builder.shuffle(wanted, builder.constant(0, "i1", width), lanes)
            bits = builder.load(self.address(storage, index), element, len(span), spread)
            bits = builder.shuffle(bits, bits, range(0, width * stride, stride))
        else:
            bits = builder.load(
                builder.splat(self.address(storage, index, True), width), element, width, mask
            )
        return bits

    def store_all(self, stores: Sequence[Store], streamed: Container[Store] = ()) -> None:
        """Two stores whose lanes alternate in memory, as a complex number's parts do, become one."""
        builder, width, remaining = self.builder, self.width, list(stores)
        while remaining:
            store = remaining.pop(0)
            alternates = width > 1 and store.combine is None and self.lane_stride(store.index) == 2
            beside = [x for x in remaining * alternates if x.storage is store.storage]
            if not beside or not symbolic.same(beside[0].index, store.index + 1):
                self.store(store, store in streamed)
                continue
            remaining.remove(beside[0])
            woven, dtype = [i // 2 + width * (i % 2) for i in range(2 * width)], store.storage.dtype
            first, second = (
                builder.splat(operations.to_memory(self.value(x.value), dtype), width)
                for x in (store, beside[0])
            )
            mask = self.mask and builder.shuffle(self.mask, self.mask, woven)
            builder.store(
                builder.shuffle(first, second, woven), self.address(store.storage, store.index), mask
            )

    def store(self, store: Store, streaming: bool = False) -> None:
        value, dtype = self.value(store.value), store.storage.dtype
        if store.combine is not None:
            value = operations.combine(store.combine, self.load(store.storage, store.index), value, dtype)
        bits = self.builder.splat(operations.to_memory(value, dtype), self.width)
        address = self.address(
            store.storage, store.index, self.width > 1 and self.lane_stride(store.index) != 1
        )
        if streaming and self.mask is None:
            self.builder.line(
                f"store {bits}, {address}, align {dtype.itemsize * self.width}, !nontemporal !0"
            )
        else:
            self.builder.store(bits, address, self.mask)


def evaluated(builder: Builder, size: Index, symbols: Mapping[Any, Register]) -> Register:
    """Return a size, outside any kernel."""
    total = builder.integer(0)
    for monomial, factor in symbolic.terms_of(size).items():
        term = builder.integer(factor)
        for atom in monomial:
            parts = [evaluated(builder, part, symbols) for part in atom.parts]
            if isinstance(atom, Quotient):
                term *= _floor_divided(*parts)
            else:
                term *= builder.minimum(*parts) if parts else symbols[atom]
        total += term
    return total


def _floor_divided(first: Register, second: Register) -> Register:
    builder = first.builder
    return builder.binary("sdiv", builder.select(first < 0, first - second + 1, first), second)


@contextlib.contextmanager
def routine_function(
    builder: Builder, step: RoutineStep, interface: RoutineInterface, sizes: Sequence[Index]
) -> Iterator[tuple[list[Register], list[Register], list[Register]]]:
    """Define a routine's kernel. Yields its operands and results, its sizes, and begin, end and scratch."""
    with builder.function("kernel", "void", ["ptr", "i64", "i64", "ptr"]) as (arguments, *rest):
        slots = (builder.at(arguments, "i64", position) for position in range(1 << 30))
        pointers = {storage: builder.load(next(slots), "ptr") for storage in interface.storages}
        values = {symbol: builder.load(next(slots), "i64") for symbol in interface.symbols}
        known = [evaluated(builder, size, values) for size in sizes]
        yield [pointers[storage] for storage in step.reads + step.writes], known, rest


@contextlib.contextmanager
def kernel_function(
    builder: Builder, kernel: Kernel, interface: Interface
) -> Iterator[tuple[Point, list[Register]]]:
    """Define the kernel's function. Yields its outermost point, and its begin, end and scratch arguments."""
    with builder.function("kernel", "void", ["ptr", "i64", "i64", "ptr"]) as (arguments, *rest):
        slots = (builder.at(arguments, "i64", position) for position in range(1 << 30))
        pointers = {storage: builder.load(next(slots), "ptr") for storage in interface.storages}
        point = Point(builder, kernel, pointers, interface)
        for number in interface.numbers:
            raw = builder.load(next(slots), "double" if number.dtype is dtypes.float64 else "i64")
            point.values[number] = raw.differs(0) if number.dtype is dtypes.bool_ else raw
        point.values |= point.within(kernel, {}).values  # The kernel may be a rewriting of the interface's.
        point.atoms.update({symbol: builder.load(next(slots), "i64") for symbol in interface.symbols})
        point.hoist(needed for store in kernel.stores for needed in store.needs)
        yield point, rest
