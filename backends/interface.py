"""What a kernel is passed, whichever backend compiles it."""

from __future__ import annotations

from braze.ir import symbolic
from braze.ir.kernel import Kernel, Storage
from braze.ir.symbolic import Index, Symbol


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
