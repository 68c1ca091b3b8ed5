"""Writes the body of a Triton kernel, in which groups of axes become the dimensions of a tile."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from braze.backends.interface import Interface
from braze.backends.triton import operations
from braze.ir import dtypes, symbolic
from braze.ir.kernel import FOLDS, Indirect, Kernel, Scalar, Storage, Store, scalars_in_order
from braze.ir.symbolic import Atom, Axis, Index, Quotient, Symbol, evaluate

# With a margin for the last block, which runs past the end.
LARGEST_32_BIT_COUNT = (1 << 31) - (1 << 20)
VECTOR = 8  # The half-precision elements in the widest load.
# With fewer points, wide loads would not repay compiling a kernel again for the sizes that allow them.
SPECIALISED_POINTS = 1 << 16
HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"


@dataclass(frozen=True)
class TritonSource:
    """A module that defines `kernel`. It is all that compiling needs, and so keys the caches."""

    text: str
    signature: tuple[tuple[str, str], ...]
    aligned: tuple[int, ...]  # The arguments that are multiples of 16.
    warps: int
    stages: int
    registers: int | None  # For each thread. Left to choose, ptxas may spill a few to fit in more programs.
    whole_vectors: tuple[int, ...] = ()  # The sizes that are multiples of VECTOR.


@dataclass(frozen=True)
class TritonCode:
    source: TritonSource
    interface: Interface
    programs: Index
    tiling: tuple[int, ...]  # Tells apart the ways to run one kernel.
    points: Index
    # By argument, the byte offsets and the sizes whose alignment is known only at run time.
    offsets: Mapping[int, Index]
    sizes: Mapping[int, Symbol]

    @property
    def typical_sizes(self) -> Mapping[str, int]:
        indices = (self.points, self.programs, *self.offsets.values())
        symbols = [*self.interface.symbols, *(x for index in indices for x in symbolic.atoms(index))]
        return next((x.scope.hints for x in symbols if isinstance(x, Symbol)), {})

    def specialised(self, sizes: Mapping[str, int]) -> TritonSource:
        """Return the source with the alignment that it has at some sizes."""
        if not (self.offsets or self.sizes) or evaluate(self.points, sizes) < SPECIALISED_POINTS:
            return self.source
        aligned = [position for position, x in self.offsets.items() if not evaluate(x, sizes) % 16]
        whole = [position for position, symbol in self.sizes.items() if not sizes[symbol] % VECTOR]
        return replace(self.source, aligned=(*self.source.aligned, *aligned), whole_vectors=(*whole,))


@dataclass(frozen=True)
class Options:
    in_place: bool  # The kernel writes over memory that it reads.
    tf32: bool
    deterministic: bool


def power_of_two_above(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def full_extent(axis: Axis) -> Index:
    """An axis's extent or, if that depends on another axis, the most that it can be."""
    largest = symbolic.upper(axis.extent)
    assert largest is not None
    return largest


def full_count(axes: Sequence[Axis]) -> Index:
    return symbolic.product(map(full_extent, axes))


def needs_64_bits(kernel: Kernel, interface: Interface) -> bool:
    """Say whether an index may leave 32 bits. A partial sum inside an address may: it wraps back."""
    exact = [scalar.index for scalar in kernel.scalars if scalar.op == "index"]
    for index in [*kernel.indices, *(axis.extent for axis in kernel.axes)]:
        exact += [part for atom in symbolic.atoms(index) for part in atom.parts]
    bounds = [symbolic.upper(sign * index) for index in exact for sign in (1, -1)]
    bounds += [storage.size for storage in interface.storages]
    bounds += [symbol.index for symbol in interface.symbols]
    bounds += [full_count(kernel.outer), full_count(kernel.inner)]
    return not all(bound is None or bound < LARGEST_32_BIT_COUNT for bound in bounds)


class Writer:
    """`atoms`, `masks` and `values` name the variables written so far for indices, axes and scalars."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.interface = interface = Interface(kernel)
        self.lines: list[str] = []
        self.depth = 1
        self.count = 0
        self.pointers = {
            x: f"{'out' if x in kernel.writes else 'in'}{i}" for i, x in enumerate(interface.storages)
        }
        self.values = {number: f"number{position}" for position, number in enumerate(interface.numbers)}
        self.atoms: dict[Atom, str] = {
            symbol: f"size{position}" for position, symbol in enumerate(interface.symbols)
        }
        self.masks: dict[Axis, str] = {}
        self.wide = needs_64_bits(kernel, interface)
        self.index_type = "tl.int64" if self.wide else "tl.int32"
        self.signature = [
            (self.pointers[x], "*" + operations.signature_type(x.dtype)) for x in interface.storages
        ]
        self.signature += [
            (name, "fp64" if x.dtype is dtypes.float64 else "i64") for x, name in self.values.items()
        ]
        self.signature += [(name, "i64" if self.wide else "i32") for name in self.atoms.values()]
        self.signature.append(("status", "*i64"))
        self.unscaled: set[Atom] = set()  # Those that some index does not multiply by a whole vector.
        with self.block("if tl.load(status) != 0:"):  # An earlier check has failed.
            self.line("return")
        for number in interface.numbers:
            if number.dtype is dtypes.bool_:
                self.values[number] = self.assign(f"{self.values[number]} != 0")
        self.line(f"program = tl.program_id(0){'.to(tl.int64)' * self.wide}")

    def finish(
        self,
        programs: Index,
        warps: int,
        stages: int = 1,
        tiling: tuple[int, ...] = (),
        registers: int | None = None,
    ) -> TritonCode:
        body = "\n".join(self.lines)
        helpers = [text for name, text in operations.HELPERS.items() if re.search(rf"\b{name}\b", body)]
        head = f"@triton.jit\ndef kernel({', '.join(name for name, _ in self.signature)}):"
        offsets = [self.interface.offsets[x] * x.dtype.itemsize for x in self.interface.storages]
        aligned = tuple(
            i for i, offset in enumerate(offsets) if symbolic.exact_quotient(offset, 16) is not None
        )
        text = "\n\n".join([HEADER, *helpers, f"{head}\n{body}\n"])
        first_size = len(offsets) + len(self.interface.numbers)
        return TritonCode(
            TritonSource(text, tuple(self.signature), aligned, warps, stages, registers),
            self.interface,
            programs,
            tiling,
            full_count(self.kernel.axes),
            {i: x for i, x in enumerate(offsets) if i not in aligned and not isinstance(x, int)},
            {first_size + i: x for i, x in enumerate(self.interface.symbols) if x in self.unscaled},
        )

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def assign(self, text: str, prefix: str = "v") -> str:
        if text.isidentifier():
            return text
        self.count += 1
        self.line(f"{prefix}{self.count} = {text}")
        return f"{prefix}{self.count}"

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is defined inside, with all that was derived from the axes bound there."""
        outside = dict(self.values), dict(self.atoms), dict(self.masks)
        yield
        self.values, self.atoms, self.masks = outside

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head)
        self.depth += 1
        with self.scope():
            yield
        self.depth -= 1

    @contextlib.contextmanager
    def loop(self, stop: Index | str, step: int, begin: str = "0") -> Iterator[str]:
        self.count += 1
        name = f"start{self.count}"
        # Triton takes a literal from 2**31 to 2**32 as unsigned, and then compares it as signed.
        if self.wide and isinstance(stop, int):
            stop = operations.constant(stop, dtypes.int64)
        end = stop if isinstance(stop, str) else self.index(stop)
        with self.block(f"for {name} in range({begin}, {end}, {step}):"):
            yield name

    def arange(self, start: str, block: int, shape: str = "") -> str:
        """Count a block from `start`. `shape` places it in a tile, as "[:, None]" does."""
        return f"{start} + tl.arange(0, {block}){shape}{'.to(tl.int64)' * self.wide}".removeprefix("0 + ")

    def bind(self, axes: Sequence[Axis], offset: str, block: int, letter: str) -> None:
        """Give axes their coordinates from a flat offset that covers them in whole blocks."""
        offset, total = self.assign(offset, letter), full_count(axes)
        self._forget(axes)
        tests = (
            [] if symbolic.exact_quotient(total, block) is not None else [f"({offset} < {self.index(total)})"]
        )
        for position, axis in enumerate(axes):
            below = full_count(axes[position + 1 :])
            text = offset if symbolic.same(below, 1) else f"{offset} // {self.factor(below)}"
            self.atoms[axis] = self.assign(
                f"{text} % {self.factor(full_extent(axis))}" if position else text, letter
            )
        tests += [f"({self.atoms[x]} < {self.index(x.extent)})" for x in axes if symbolic.varies(x.extent)]
        if tests:
            self.masks.update(dict.fromkeys(axes, self.assign(" & ".join(tests), "mask")))

    def _forget(self, axes: Sequence[Axis]) -> None:
        """Drop what was derived from the coordinates that these axes had before."""
        if any(axis in self.atoms for axis in axes):
            along = self.kernel.dependence
            self.values = {x: name for x, name in self.values.items() if along[x].isdisjoint(axes)}
            self.atoms = {
                x: name for x, name in self.atoms.items() if self.kernel.axes_of(x.index).isdisjoint(axes)
            }

    def mask(self, axes: frozenset[Axis], *more: str) -> str:
        """Return which points of these axes exist, or "" if all do."""
        # A mask that depends on another group's axis needs that group's own mask as well.
        wanted = axes.union(*(self.kernel.axes_of(axis.extent) for axis in axes))
        return " & ".join(
            dict.fromkeys([*(name for axis, name in self.masks.items() if axis in wanted), *more])
        )

    def factor(self, index: Index) -> str:
        text = self.index(index)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def index(self, index: Index) -> str:
        pieces = []
        for monomial, factor in sorted(symbolic.terms_of(index).items(), key=lambda term: not term[0]):
            self.unscaled.update(monomial if factor % VECTOR else ())
            words = [self._atom(atom) for atom in monomial] + [str(abs(factor))] * (
                abs(factor) != 1 or not monomial
            )
            pieces.append(("- " if factor < 0 else "+ ") + " * ".join(words))
        text = " ".join(pieces)
        return "0" if not text else text[2:] if text[0] == "+" else f"0 {text}"

    def _atom(self, atom: Atom) -> str:
        if atom not in self.atoms:
            if isinstance(atom, Indirect):
                text = self.value(atom.scalar) + ".to(tl.int32)" * (not self.wide)
            elif isinstance(atom, Quotient):
                top, bottom = (self.factor(part) for part in atom.parts)
                if not symbolic.nonnegative(atom.parts[0]):
                    top = f"tl.where({top} < 0, {top} - {bottom} + 1, {top})"  # Triton's // truncates.
                text = f"{top} // {bottom}"
            else:
                text = f"tl.minimum({', '.join(map(self.index, atom.parts))})"
            self.atoms[atom] = self.assign(text, "index")
        return self.atoms[atom]

    def address(self, storage: Storage, index: Index) -> str:
        offset = index - self.interface.offsets[storage]
        return self.pointers[storage] + ("" if symbolic.same(offset, 0) else f" + {self.factor(offset)}")

    def raw_load(self, storage: Storage, index: Index, *masks: str) -> str:
        address, mask = self.address(storage, index), self.mask(self.kernel.axes_of(index), *masks)
        if masks:
            address += f" + tl.zeros({masks[0]}.shape, tl.int32)"  # A pointer must be as large as its mask.
        return f"tl.load({address}{f', {mask}, other=0' if mask else ''})"

    def load_matrix(self, load: Scalar, axes: Sequence[Axis], shape: Sequence[int]) -> str:
        """Load an operand of `tl.dot`: in its dtype in memory, and zero past the ends of its two axes."""
        if load.op != "load":
            value, mask = f"tl.broadcast_to({self.value(load)}, {list(shape)})", self.mask(frozenset(axes))
            value = self.assign(f"tl.where({mask}, {value}, 0)" if mask else value)
            return self.assign(operations.to_memory(value, load.dtype))
        address = self.address(load.storage, load.index)
        mask = self.mask(frozenset(axes), *map(self.value, load.operands))
        if not self.kernel.axes_of(load.index).issuperset(axes):
            address += f" + tl.zeros({list(shape)}, tl.int32)"
        return self.assign(f"tl.load({address}{f', {mask}, other=0' if mask else ''})")

    def banded(self, program: str, down: Index, across: Index, band: int) -> tuple[str, str]:
        """Return a program's row and column in a grid. They run down bands of rows, a column at a time."""
        top = self.assign(f"{program} // {self.factor(band * across)} * {band}", "band")
        height = self.assign(f"tl.minimum({self.index(down)} - {top}, {band})", "height")
        within = self.assign(f"{program} % {self.factor(band * across)}", "within")
        return f"({top} + {within} % {height})", f"({within} // {height})"

    def value(self, scalar: Scalar) -> str:
        if scalar not in self.values:
            operands = [self.value(operand) for operand in scalar.operands]
            if scalar.op == "constant":
                text = operations.constant(scalar.detail, scalar.dtype)
            elif scalar.op == "index":
                text = f"{self.factor(scalar.index)}.to(tl.int64)"
            elif scalar.op == "load":
                text = operations.from_memory(
                    self.raw_load(scalar.storage, scalar.index, *operands), scalar.dtype
                )
            else:
                text = operations.operate(scalar.op, operands, scalar.operands[-1].dtype, scalar.dtype)
            self.values[scalar] = self.assign(text)
        return self.values[scalar]

    def hoist(self, roots: Sequence[Scalar]) -> None:
        """Evaluate what the axes bound so far decide."""
        blocked: set[Scalar] = set()
        for scalar in scalars_in_order(roots, self.values.__contains__):
            decided = self.kernel.dependence[scalar] <= self.atoms.keys() and scalar.op not in FOLDS
            if scalar in self.values or (decided and blocked.isdisjoint(scalar.needs)):
                self.value(scalar)
            else:
                blocked.add(scalar)

    def store_all(self, stores: Sequence[Store], barrier: bool) -> None:
        """With `barrier`, all threads finish reading first: several may read what one of them overwrites."""
        for store in stores:
            for needed in store.needs:
                self.value(needed)
        if stores and barrier:
            self.line("tl.debug_barrier()")
        for store in stores:
            self.store(store, self.value(store.value), self.kernel.axes_of(store.index))

    def store(
        self, store: Store, value: str, axes: frozenset[Axis], function: str = "store", zeros: str = ""
    ) -> None:
        address, mask = self.address(store.storage, store.index) + zeros, self.mask(axes)
        arguments = [address, operations.to_memory(value, store.storage.dtype)] + [mask] * bool(mask)
        arguments += [] if function == "store" else ['sem="relaxed"']
        self.line(f"tl.{function}({', '.join(arguments)})")
