"""The container of PyTorch 1.5 and earlier: a header, the pickle, a list of keys, and the storages in turn.

A storage's record gives its count of elements, but only the pickle says how wide they are. So the pickle is
skimmed first, without running it, and every tensor has its values from the moment it is built.
"""

from __future__ import annotations

import os
import pickle
import pickletools
from collections.abc import Iterator, Mapping
from typing import IO, Any

from braze.ir import dtypes
from braze.serialization.storage_records import (
    KINDS,
    LEGACY_HEADER,
    MAGIC_NUMBER,
    PROTOCOL_VERSION,
    bytes_of,
    count_of,
)
from braze.storage import TypedStorage

# What follows the opcodes that name the pickle's protocol and its first frame.
SIGNATURE = pickle.LONG1 + b"\x0a" + MAGIC_NUMBER.to_bytes(10, "little")
REFERENCE_LENGTH = 10  # The most values in a storage's reference, with those of a view.


def pieces(pickled: bytes, storages: Mapping[TypedStorage, str]) -> Iterator[Any]:
    yield LEGACY_HEADER
    yield pickled
    yield pickle.dumps(list(storages.values()), 2)
    for storage in storages:
        yield count_of(storage).to_bytes(8, "little")
        yield bytes_of(storage)


def _skimmed(file: IO[bytes]) -> tuple[list[Any], dict[Any, dtypes.dtype]]:
    """Pass over one pickle. Return its strings, numbers and names in order, and each storage's type."""
    values: list[Any] = []
    memo: dict[Any, Any] = {}
    kinds: dict[Any, dtypes.dtype] = {}
    top = None
    try:
        for opcode, argument, _ in pickletools.genops(file):
            if opcode.name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
                memo[len(memo) if argument is None else argument] = top
            elif opcode.name == "BINPERSID":
                last, top = values[-REFERENCE_LENGTH:], None
                for tag, kind, key in zip(last, last[1:], last[2:]):
                    if tag == "storage" and isinstance(kind, str) and kind.replace(" ", ".") in KINDS:
                        kinds.setdefault(key, KINDS[kind.replace(" ", ".")])
            elif opcode.name not in ("PROTO", "FRAME"):
                top = memo.get(argument) if opcode.name.endswith("GET") else argument
                if opcode.name == "STACK_GLOBAL":
                    name, module = values.pop(), values.pop()
                    top = f"{module} {name}"
                if top is not None:
                    values.append(top)
    except ValueError as error:
        raise RuntimeError(f"it is truncated or corrupted: {error}") from None
    return values, kinds


class LegacyContents:
    """A file that starts with the magic number. More may follow it in the same stream."""

    swapped = False  # Storages are little-endian, whatever machine wrote them.

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        _, version, _ = (_skimmed(file)[0] for _ in range(3))
        if version != [PROTOCOL_VERSION]:
            raise RuntimeError(f"it is corrupted: its format has the unknown version {version[:1]}")
        start = file.tell()
        kinds = _skimmed(file)[1]
        length = file.tell() - start
        file.seek(start)
        self.pickled = file.read(length)
        self.records: dict[Any, tuple[int, int]] = {}
        keys = _skimmed(file)[0]
        self.end, available = file.tell(), file.seek(0, os.SEEK_END)
        for key in keys:
            if key not in kinds:
                break  # The pickle names a type that braze lacks, and loading it will say which.
            file.seek(self.end)
            size = int.from_bytes(file.read(8), "little") * kinds[key].itemsize
            self.records[key] = self.end + 8, size
            self.end += 8 + size
            if self.end > available:
                raise RuntimeError(f"it is truncated or corrupted: it ends inside storage {key}")
        self.complete = len(self.records) == len(keys)

    def storage(self, key: Any, dtype: dtypes.dtype, count: int) -> bytes:
        if key not in self.records:
            if self.complete:
                raise RuntimeError(f"it is corrupted: storage {key} is missing")
            raise NotImplementedError(
                "it is corrupted, or holds a type of tensor that braze does not support"
            )
        start, size = self.records[key]
        if count * dtype.itemsize != size:
            raise RuntimeError(f"storage {key} claims {count} elements of {dtype} but has {size} bytes")
        self.file.seek(start)
        return self.file.read(size)

    def finish(self) -> None:
        self.file.seek(self.end)
