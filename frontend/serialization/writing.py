"""`save`: pickle under PyTorch's names, so that either library opens the file."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import IO, Any

from braze.core.tensor import constants
from braze.core.tensor.pickled_names import own_module
from braze.ops.reading import realize
from braze.serialization import legacy_format, zip_format
from braze.serialization.names import name_in_file, named
from braze.serialization.options import get_crc32_options
from braze.serialization.storage_records import bytes_of, count_of, kind_of
from braze.storage import TypedStorage


class _Global:
    """Is written as a reference to a name in PyTorch."""

    def __init__(self, module: str, name: str) -> None:
        self.reference = pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def __call__(self) -> None:
        """Pickle insists that what rebuilds an object be callable."""


class _Pickler(pickle._Pickler):
    """The pickler written in Python, since the one in C imports each module that it names."""

    write: Any

    def __init__(self, file: IO[bytes], protocol: int, legacy: bool) -> None:
        super().__init__(file, protocol)
        self.legacy = legacy
        self.paths: dict[int, tuple[Any, tuple[str, str] | None]] = {}
        self.storages: dict[TypedStorage, str] = {}

    def persistent_id(self, item: Any) -> Any:
        if not isinstance(item, TypedStorage):
            return None
        key = self.storages.setdefault(item, str(len(self.storages)))
        reference = "storage", _Global(*kind_of(item)), key, str(item.device), count_of(item)
        return (*reference, None) if self.legacy else reference

    def save(self, item: Any, save_persistent_id: bool = True) -> None:
        if type(item) is _Global:
            self.write(item.reference)
        elif type(item) is FunctionType and own_module(item) is not None:
            self.save_global(item)
        else:
            super().save(item, save_persistent_id)  # type: ignore[misc]

    def save_global(self, item: Any, name: str | None = None) -> None:
        if id(item) not in self.paths:
            self.paths[id(item)] = item, name_in_file(item, name)
        path = self.paths[id(item)][1]
        if path is None:
            super().save_global(item, name)  # type: ignore[misc]
            return
        holder, _, last = path[1].rpartition(".")
        if holder:
            self.save_reduce(getattr, (named(path[0], holder), last))  # type: ignore[attr-defined]
        else:
            self.save(_Global(*path))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, constants.layout):
            return _Global("torch.serialization", "_get_layout"), (f"torch.{item.name}",)
        return NotImplemented


def _entries(
    pickled: bytes, storages: dict[TypedStorage, str], byte_order: bool
) -> Iterator[tuple[str, Any]]:
    yield "data.pkl", pickled
    if byte_order:
        yield "byteorder", b"little"
    for storage, key in storages.items():
        yield f"data/{key}", bytes_of(storage)
    yield "version", b"3\n"


def _write(file: IO[bytes], pieces: Iterable[Any]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            # An unbuffered file may take only a part. Others take all, whatever they return.
            taken = file.write(rest)
            if isinstance(file, io.RawIOBase) and taken is None:
                raise BlockingIOError("save: the stream does not block, and is full")
            rest = rest[taken if isinstance(file, io.RawIOBase) else len(rest) :]
    if hasattr(file, "flush"):
        file.flush()


@contextlib.contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write beside a file, and take its place only once all is written."""
    target = os.path.realpath(path)
    if not os.path.isdir(os.path.dirname(target)):
        raise RuntimeError(f"save: the parent directory of {os.fspath(path)} does not exist")
    if os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as special:
            yield special
        return
    temporary = os.path.join(os.path.dirname(target), f".braze-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            os.chmod(temporary, os.stat(target).st_mode)
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def save(
    obj: Any,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Write an object to a path, atomically, or to a binary stream, which need not seek."""
    if pickle_module is not pickle or sys.byteorder != "little":
        raise NotImplementedError(
            "save: only Python's own pickle module on a little-endian machine is supported"
        )
    is_path = isinstance(f, (str, os.PathLike))
    if not is_path and not hasattr(f, "write"):
        raise AttributeError(f"save: expected a path or a file with a 'write' method, not {type(f).__name__}")
    pickled = io.BytesIO()
    pickler = _Pickler(pickled, pickle_protocol, legacy=not _use_new_zipfile_serialization)
    pickler.dump(obj)
    realize(*(storage.whole for storage in pickler.storages))
    if pickler.legacy:
        pieces = legacy_format.pieces(pickled.getvalue(), pickler.storages)
    else:
        entries = _entries(pickled.getvalue(), pickler.storages, not _disable_byteorder_record)
        pieces = zip_format.pieces(entries, get_crc32_options())
    with _replacing(f) if is_path else contextlib.nullcontext(f) as file:
        _write(file, pieces)
