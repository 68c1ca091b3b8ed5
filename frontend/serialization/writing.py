"""`save`: pickle under PyTorch's names, so that either library opens the file."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import pickle
import struct
import sys
import zipfile
from collections.abc import Iterator
from types import FunctionType
from typing import IO, Any

import numpy as np

from braze import sharing
from braze.devices import device
from braze.nn.parameter import Parameter, UninitializedTensorMixin
from braze.ops.conversion import LEGACY_NAMES
from braze.ops.reading import realize
from braze.pickled_names import own_module
from braze.serialization.names import name_in_file, named
from braze.size import Size
from braze.storage import TypedStorage, described, user_state
from braze.tensors import Tensor

# PyTorch maps a checkpoint into memory on request, which needs each storage aligned in the file.
ALIGNMENT = 64
LOCAL_HEADER_BYTES, ZIP64_FIELD_BYTES = 30, 20


class _Global:
    """Is written as a reference to a name in PyTorch."""

    def __init__(self, module: str, name: str) -> None:
        self.reference = pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def __call__(self) -> None:
        """Pickle insists that what rebuilds an object be callable."""


class _Pickler(pickle._Pickler):
    """The pickler written in Python, since the one in C imports each module that it names."""

    write: Any

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.storages: dict[TypedStorage, str] = {}

    def persistent_id(self, item: Any) -> Any:
        if not isinstance(item, TypedStorage):
            return None
        key, whole = self.storages.setdefault(item, str(len(self.storages))), item.whole
        kind = _Global("torch", f"{LEGACY_NAMES[whole.dtype]}Storage")
        return "storage", kind, key, str(whole.device), whole.numel()

    def save(self, item: Any, save_persistent_id: bool = True) -> None:
        if type(item) is _Global:
            self.write(item.reference)
        elif type(item) is FunctionType and own_module(item) is not None:
            self.save_global(item)
        else:
            super().save(item, save_persistent_id)  # type: ignore[misc]

    def save_global(self, item: Any, name: str | None = None) -> None:
        path = name_in_file(item, name)
        if path is None:
            super().save_global(item, name)  # type: ignore[misc]
            return
        holder, _, last = path[1].rpartition(".")
        if holder:
            self.save_reduce(getattr, (named(path[0], holder), last))  # type: ignore[attr-defined]
        else:
            self.save(_Global(*path))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, device):
            return device, (str(item),)
        if isinstance(item, Size):
            return Size, (tuple(item),)
        if not isinstance(item, Tensor) or isinstance(item, UninitializedTensorMixin):
            return NotImplemented
        state = user_state(item)
        if isinstance(item, Parameter):
            rebuild = _Global("torch._utils", "_rebuild_parameter" + "_with_state" * bool(state))
            return rebuild, (
                item.detach(),
                item.requires_grad,
                collections.OrderedDict(),
                *[state] * bool(state),
            )
        rebuild = _Global("torch._utils", "_rebuild_tensor_v2")
        arguments: tuple[Any, ...] = (*described(item), item.requires_grad, collections.OrderedDict())
        if type(item) is Tensor and not state:
            return rebuild, arguments
        return _Global("torch._tensor", "_rebuild_from_type_v2"), (rebuild, type(item), arguments, state)


def _add(archive: zipfile.ZipFile, name: str, data: Any) -> None:
    entry, large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= 1 << 30
    start = archive.start_dir + LOCAL_HEADER_BYTES + len(entry.filename) + ZIP64_FIELD_BYTES * large + 4
    entry.extra = struct.pack("<2sH", b"FB", -start % ALIGNMENT) + bytes(-start % ALIGNMENT)
    with archive.open(entry, "w", force_zip64=large) as member:
        member.write(data)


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
) -> None:
    """Write an object to a path, atomically, or to a binary file."""
    if pickle_module is not pickle or not _use_new_zipfile_serialization or sys.byteorder != "little":
        raise NotImplementedError("save: only the little-endian zip format with Python's pickle is supported")
    is_path = isinstance(f, (str, os.PathLike))
    if not is_path and not hasattr(f, "write"):
        raise AttributeError(f"save: expected a path or a file with a 'write' method, not {type(f).__name__}")
    pickled = io.BytesIO()
    pickler = _Pickler(pickled, pickle_protocol)
    pickler.dump(obj)
    realize(*(storage.whole for storage in pickler.storages))
    with (
        _replacing(f) if is_path else contextlib.nullcontext(f) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        _add(archive, "data.pkl", pickled.getvalue())
        _add(archive, "byteorder", b"little")
        for storage, key in pickler.storages.items():
            _add(archive, f"data/{key}", sharing.read(storage.whole).reshape(-1).view(np.uint8).data)
        _add(archive, "version", b"3\n")
