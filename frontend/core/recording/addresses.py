"""`data_ptr()`. Whoever has the address may read or write there at any time, so the memory becomes shared.

Shared memory gives up laziness, and most programs only ask whether two tensors have the same address. So an
address that is hashed, or compared with another one, keeps the memory shared only for as long as it lives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from braze.core.recording import host_memory
from braze.core.tensor.tensors import Tensor


class _Claim:
    """Keeps memory shared while it lives, and for good unless it is withdrawn."""

    def __init__(self, tensor: Tensor) -> None:
        self.shared, self.owner = host_memory.export(tensor)
        self.shared.raw_addresses += 1
        self.standing = True

    def withdraw(self) -> None:
        self.shared.raw_addresses -= self.standing
        self.standing = False


def _comparison(compare: Callable[[int, Any], bool]) -> Callable[[Any, Any], bool]:
    def method(self: Address, other: Any) -> bool:
        if type(other) is Address:
            self.claim.withdraw()
            other.claim.withdraw()
        return compare(self, other)

    return method


class Address(int):
    claim: _Claim

    __eq__, __ne__ = _comparison(int.__eq__), _comparison(int.__ne__)
    __lt__, __le__ = _comparison(int.__lt__), _comparison(int.__le__)
    __gt__, __ge__ = _comparison(int.__gt__), _comparison(int.__ge__)

    def __hash__(self) -> int:
        self.claim.withdraw()
        return int.__hash__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def address_of(tensor: Tensor) -> int:
    """Return the address of the first element, which keeps the memory in place."""
    if not tensor._layout.numel or tensor._layout.device == "meta":
        return 0
    claim = _Claim(tensor)
    address = Address(claim.shared.buffer.address + tensor.storage_offset() * tensor.dtype.itemsize)
    address.claim = claim
    return address
