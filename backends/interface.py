"""What a kernel is passed, whichever backend compiles it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from braze.ir import symbolic
from braze.ir.kernel import Indirect, Kernel, RoutineStep, Scalar, Storage
from braze.ir.symbolic import Atom, Index, Symbol

ALIGNED_ELEMENTS = 16


class Interface:
    """A kernel's arguments: a pointer for each buffer, then its run-time numbers, then its sizes.

    An offset that all accesses of a buffer share is added to the pointer by the caller, so that kernels
    which differ only there, such as the pieces of a concat, are the same code.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.storages = list(dict.fromkeys(access.storage for access in kernel.accesses))
        fixed: dict[Storage, list[Index]] = {storage: [] for storage in self.storages}
        for access in kernel.accesses:
            terms = symbolic.terms_of(access.index).items()
            constant = {monomial: factor for monomial, factor in terms if not any(x.varies for x in monomial)}
            fixed[access.storage].append(symbolic.from_terms(constant))
        self.offsets = {
            storage: own[0] if all(symbolic.same(own[0], offset) for offset in own) else 0
            for storage, own in fixed.items()
        }
        self.numbers = [scalar for scalar in kernel.scalars if scalar.op == "number"]
        indices = [*(axis.extent for axis in (*kernel.axes, *kernel.features)), *kernel.indices]
        self.symbols = list(
            dict.fromkeys(
                atom for index in indices for atom in symbolic.atoms(index) if isinstance(atom, Symbol)
            )
        )


class RoutineInterface(Interface):
    """A routine takes whole buffers, and the symbols of its `sizes`."""

    def __init__(self, step: RoutineStep, sizes: Sequence[Index]) -> None:
        self.storages = list(dict.fromkeys(step.reads + step.writes))
        self.offsets, self.numbers = dict.fromkeys(self.storages, 0), []
        atoms = [atom for size in sizes for atom in symbolic.atoms(size)]
        self.symbols = [atom for atom in dict.fromkeys(atoms) if isinstance(atom, Symbol)]


def structure(kernel: Kernel, interface: Interface) -> Hashable:
    """Return all that a kernel's code depends on, so that like layers generate it once."""
    names: dict[object, int] = {x: i for i, x in enumerate((*kernel.axes, *kernel.features))}
    for group in (kernel.scalars, interface.storages):
        names.update((x, i) for i, x in enumerate(group))

    def atom_key(atom: Atom) -> Hashable:
        if isinstance(atom, Indirect):
            return (
                "scalar",
                names[atom.scalar],
                *(x if x is None else index_key(x) for x in (atom.low, atom.high)),
            )
        if isinstance(atom, Symbol):
            return atom, atom.scope  # Generating code may add guards to the scope.
        return (type(atom), *map(index_key, atom.parts)) if atom.parts else names[atom]

    def index_key(index: Index) -> Hashable:
        if isinstance(index, int):
            return index
        return (*[(factor, *map(atom_key, monomial)) for monomial, factor in index.terms.items()],)

    def access_key(storage: Storage | None, index: Index) -> Hashable:
        offset = 0 if storage is None else interface.offsets[storage]
        # A vector's alignment decides whether it may be stored around the cache.
        return names.get(storage), index_key(index - offset), index_key(offset % ALIGNED_ELEMENTS)

    def scalar_key(x: Scalar) -> Hashable:
        detail = None if x.op == "number" else names[x.detail] if x.op == "dot" else repr(x.detail)
        return x.op, x.dtype, detail, access_key(x.storage, x.index), *map(names.get, x.operands)

    return (
        (kernel.form, len(kernel.outer), len(kernel.inner), names.get(kernel.fastest), *interface.symbols),
        (*[index_key(axis.extent) for axis in (*kernel.axes, *kernel.features)],),
        (*[(x.dtype, index_key(x.size), x.pieced, x.panelled) for x in interface.storages],),
        (*map(scalar_key, kernel.scalars),),
        (*[(access_key(x.storage, x.index), names[x.value], x.combine) for x in kernel.stores],),
    )
