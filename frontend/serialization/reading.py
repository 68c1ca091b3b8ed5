"""`load`. By default a file may name only what is listed here, so it cannot run code."""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from braze import formats, sharing
from braze.devices import device, device_name
from braze.ir import dtypes
from braze.layout import checked_type
from braze.nn.parameter import Parameter
from braze.ops.conversion import LEGACY_NAMES
from braze.pickled_names import own_module
from braze.serialization.names import name_in_file, named
from braze.serialization.untrusted import BoundedUnpickler
from braze.size import Size
from braze.storage import TypedStorage, tensor_on
from braze.tensors import Tensor, alias

MOST_INFLATED_BYTES = 16 << 20

_added: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` build these classes and functions, each given alone or paired with its name in the file."""
    _added.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    return list(_added)


def clear_safe_globals() -> None:
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a block."""
    before = get_safe_globals()
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _added[:] = before


def _tensor(
    storage: Any,
    offset: Any,
    size: Any,
    stride: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    metadata: Any = None,
) -> Any:
    if not isinstance(size, (tuple, list)) or not isinstance(stride, (tuple, list)):
        raise RuntimeError("a tensor's sizes or strides are not sequences")
    numbers = (offset, *size, *stride)
    if not isinstance(storage, TypedStorage) or any(
        type(n) is not int or not 0 <= n < 1 << 62 for n in numbers
    ):
        raise RuntimeError(f"a tensor has invalid sizes {size}, strides {stride} or offset {offset}")
    if len(size) != len(stride) or metadata:
        raise RuntimeError(f"a tensor of sizes {size} has strides {stride} and flags {metadata}")
    checked_type(size, storage.dtype, "cpu")
    return tensor_on(storage, offset, size, stride).requires_grad_(bool(requires_grad))


def _with_state(tensor: Tensor, state: Any) -> Tensor:
    for part in state if isinstance(state, tuple) else (state,):
        if part is not None and not isinstance(part, dict):
            raise RuntimeError(f"a tensor's attributes are a {type(part).__name__}, not a dictionary")
        if any(hasattr(Tensor, name) for name in part or ()):
            raise RuntimeError(f"a tensor's attributes {list(part or ())} would hide Tensor's own")
        vars(tensor).update(part or {})
    return tensor


def _parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> Tensor:
    return _with_state(Parameter(data, requires_grad), state)


def _typed_tensor(rebuild: Any, cls: type[Tensor], arguments: Any, state: Any) -> Tensor:
    if not issubclass(cls, Tensor) or rebuild is not _tensor or not isinstance(arguments, tuple):
        raise RuntimeError(f"{cls} is not a kind of tensor, or is not stored as one")
    plain = rebuild(*arguments)
    return _with_state(alias(plain, cls).requires_grad_(plain.requires_grad), state)


_REBUILDERS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _typed_tensor,
    **{f"torch.{name}Storage": dtype for dtype, name in LEGACY_NAMES.items()},
}
_REFUSED = (
    "Complex",
    "QInt",
    "QUInt",
    "_rebuild_sparse",
    "_get_layout",
    "_rebuild_qtensor",
    "_rebuild_meta",
    "_rebuild_tensor_v3",
    "UntypedStorage",
)
_PLAIN_DATA: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    # These take only what pickle itself gives them: a number would make a buffer of that size.
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
    "builtins.set": set,
    "builtins.complex": complex,
    "torch.Size": Size,
    "torch.device": device,
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    **{f"torch.{dtype.name}": dtype for dtype in dtypes.ALL},
    **{f"torch.{name}": constant for name, constant in formats.CONSTANTS.items()},
}


def _allowed_names() -> dict[str, Any]:
    allowed = {}
    for item in _added:
        if isinstance(item, tuple):
            allowed[item[1]] = item[0]
            continue
        module = own_module(item)
        module = item.__module__ if module is None else "torch" + module.removeprefix("braze")
        allowed[f"{module}.{item.__qualname__}"] = item
        if (path := name_in_file(item)) is not None:
            allowed[".".join(path)] = item
    return allowed


def _small_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > max(MOST_INFLATED_BYTES, 100 * entry.compress_size):
        raise RuntimeError(f"{name} would inflate from {entry.compress_size} to {entry.file_size} bytes")
    return archive.read(entry)


class _Unpickler(BoundedUnpickler):
    def __init__(
        self, archive: zipfile.ZipFile, map_location: Any, weights_only: bool, **options: Any
    ) -> None:
        self.archive, self.map_location, self.weights_only = archive, map_location, weights_only
        names = [name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"]
        if not names:
            raise RuntimeError("it is a zip file with no data.pkl, so not a checkpoint")
        self.folder = names[0].removesuffix("data.pkl")
        if self.folder + "constants.pkl" in archive.namelist():
            raise NotImplementedError("it is a TorchScript archive, which braze does not support")
        self.swapped = (
            self.folder + "byteorder" in archive.namelist()
            and _small_entry(archive, self.folder + "byteorder") == b"big"
        )
        self.storages: dict[Any, TypedStorage] = {}
        self.added = _allowed_names()
        super().__init__(_small_entry(archive, names[0]), **options)

    def takes_tensors(self, function: Any) -> bool:
        return not any(function is plain for plain in _PLAIN_DATA.values())

    def may_build(self, kind: type) -> bool:
        return kind is collections.OrderedDict or any(
            isinstance(item, type) and (kind is item or (item is np.dtype and issubclass(kind, item)))
            for item in self.added.values()
        )

    def find_class(self, module: str, name: str) -> Any:
        whole = f"{'builtins' if module == '__builtin__' else module}.{name}"
        package = module.partition(".")[0]
        if whole in _REBUILDERS:
            return _REBUILDERS[whole]
        if package == "torch" and name.startswith(_REFUSED):
            raise NotImplementedError(
                "braze does not support complex, sparse, quantised, meta or 8-bit float tensors"
            )
        if self.weights_only:
            if whole not in self.added and whole not in _PLAIN_DATA:
                raise pickle.UnpicklingError(
                    f"Weights only load failed: it names {whole}, which could run code. If you trust "
                    "the file, pass weights_only=False or allow that name with serialization.safe_globals"
                )
            return self.added[whole] if whole in self.added else _PLAIN_DATA[whole]
        if package == "torch":
            return named(module, name)
        return super().find_class(module, name)

    def persistent_load(self, reference: Any) -> TypedStorage:
        _, dtype, key, location, count = reference if isinstance(reference, tuple) else ()
        if key not in self.storages:
            entry = self.archive.getinfo(f"{self.folder}data/{key}")
            if (
                not isinstance(dtype, dtypes.dtype)
                or type(count) is not int
                or count * dtype.itemsize != entry.file_size
            ):
                raise RuntimeError(
                    f"storage {key} claims {count} elements of {dtype} but has {entry.file_size} bytes"
                )
            array = np.frombuffer(self.archive.read(entry), dtype.numpy, count)
            self.storages[key] = self.placed(array.byteswap() if self.swapped else array, location)
        return self.storages[key]

    def placed(self, array: Any, location: str) -> TypedStorage:
        target = self.map_location
        if callable(target):
            chosen: TypedStorage | None = target(TypedStorage(sharing.from_array(array)), location)
            if chosen is not None:
                return chosen
            target = None
        elif isinstance(target, dict):
            target = target.get(location)
        try:
            where = device_name(location if target is None else target)
        except (RuntimeError, AssertionError) as error:
            raise RuntimeError(f"{error}; pass map_location='cpu' to load its tensors there") from None
        return TypedStorage(sharing.from_array(array, device=where))


def _opened(file: IO[bytes]) -> zipfile.ZipFile:
    start = file.tell()
    head, length = file.read(4), file.seek(0, os.SEEK_END) - start
    if not head:
        raise EOFError("the file is empty")
    if head == b"\x80\x02\x8a\x0a":
        raise NotImplementedError(
            "it is in the format of PyTorch 1.5 and earlier; save it again with a later one"
        )
    if head != b"PK\x03\x04":
        raise pickle.UnpicklingError(
            f"it is not a checkpoint: it starts with {head!r}, not as a zip file does"
        )
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, OSError, ValueError):
        raise RuntimeError("it is truncated or corrupted: the zip file's directory is missing") from None
    if sum(entry.compress_size for entry in archive.infolist()) > length:
        raise RuntimeError(f"it is corrupted: its entries claim more than its {length} bytes")
    # As in PyTorch. The other methods can inflate without limit.
    if any(x.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for x in archive.infolist()):
        raise RuntimeError("it is corrupted, or compressed by a method other than deflate")
    return archive


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a checkpoint from a path or a binary file. The storages are always read, whatever `mmap` says."""
    if pickle_module not in (None, pickle):
        raise NotImplementedError("load: only Python's own pickle module is supported")
    is_path = isinstance(f, (str, os.PathLike))
    name = os.fspath(f) if is_path else getattr(f, "name", "the buffer")
    untrusted = weights_only is None or weights_only
    is_safetensors = is_path and name.endswith(".safetensors")
    if is_safetensors and (callable(map_location) or isinstance(map_location, dict)):
        raise TypeError("load: map_location must be a device for a safetensors file, which names none")
    with open(f, "rb") if is_path else contextlib.nullcontext(f) as file:
        try:
            if is_safetensors:
                from braze.utils.safetensors import load_file  # Its package is optional.

                return load_file(f, map_location or "cpu")
            with _opened(file) as archive:
                unpickler = _Unpickler(archive, map_location, untrusted, **pickle_load_args)
                return unpickler.load_bounded() if untrusted else unpickler.load()
        except (RuntimeError, pickle.UnpicklingError, EOFError) as error:
            error.args = (f"cannot load {name}: {str(error) or 'it ends too soon'}",)
            raise
        except Exception as error:
            # These name a class or a package that the program lacks, which is no fault of the file.
            if isinstance(error, ImportError) or (isinstance(error, AttributeError) and not untrusted):
                raise
            raise RuntimeError(
                f"cannot load {name}: it is corrupted ({type(error).__name__}: {error})"
            ) from error
