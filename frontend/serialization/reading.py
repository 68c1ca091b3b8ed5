"""`load`. By default a file may name only what is listed here, so it cannot run code."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from braze import _tensor, _utils
from braze.core.tensor import constants
from braze.core.tensor.devices import device, device_name
from braze.core.tensor.pickled_names import own_module
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.nn.parameter import Parameter
from braze.serialization import legacy_format, zip_format
from braze.serialization.names import name_in_file, named
from braze.serialization.options import loads_weights_only
from braze.serialization.storage_records import KINDS, LEGACY_HEADER
from braze.serialization.untrusted import BoundedUnpickler
from braze.storage import TypedStorage, UntypedStorage

Contents = zip_format.ZipContents | legacy_format.LegacyContents
TAR_SIGNATURE, TAR_SIGNATURE_AT = b"ustar", 257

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


def _get_layout(name: str) -> constants.layout:
    found = constants.CONSTANTS.get(name.removeprefix("torch."))
    if not isinstance(found, constants.layout):
        raise RuntimeError(f"{name} is not a layout")
    return found


def _harmless(state: Any) -> Any:
    for part in state if isinstance(state, tuple) else (state,):
        if isinstance(part, dict) and any(hasattr(Tensor, name) for name in part):
            raise RuntimeError(f"a tensor's attributes {list(part)} would hide Tensor's own")
    return state


def _checked_parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any) -> Any:
    return _utils._rebuild_parameter_with_state(data, requires_grad, hooks, _harmless(state))


def _checked_tensor(rebuild: Any, cls: type[Tensor], arguments: Any, state: Any) -> Any:
    plain = (
        _utils._rebuild_tensor,
        _utils._rebuild_tensor_v2,
        _utils._rebuild_tensor_v3,
        _utils._rebuild_meta_tensor_no_storage,
    )
    if not any(rebuild is known for known in plain) or not isinstance(arguments, tuple):
        raise RuntimeError(f"a {cls} is not stored as a tensor")
    return _tensor._rebuild_from_type_v2(rebuild, cls, arguments, _harmless(state))


_REBUILDERS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _utils._rebuild_tensor_v2,
    "torch._utils._rebuild_tensor_v3": _utils._rebuild_tensor_v3,
    "torch._utils._rebuild_meta_tensor_no_storage": _utils._rebuild_meta_tensor_no_storage,
    "torch._utils._rebuild_sparse_tensor": _utils._rebuild_sparse_tensor,
    "torch._utils._rebuild_parameter": _utils._rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _checked_parameter,
    "torch._tensor._rebuild_from_type_v2": _checked_tensor,
}
_REFUSED = ("ComplexHalf", "QInt", "QUInt", "_rebuild_qtensor")
_PLAIN_DATA: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    # These take only what pickle itself gives them: a number would make a buffer of that size.
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
    "builtins.set": set,
    "builtins.complex": complex,
    "torch.serialization._get_layout": _get_layout,
    "torch.Size": Size,
    "torch.device": device,
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    **{f"torch.{dtype.name}": dtype for dtype in dtypes.BY_NAME.values()},
    **{f"torch.{name}": constant for name, constant in constants.CONSTANTS.items()},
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


class _Unpickler(BoundedUnpickler):
    def __init__(self, contents: Contents, map_location: Any, weights_only: bool, **options: Any) -> None:
        self.contents, self.map_location, self.weights_only = contents, map_location, weights_only
        self.storages: dict[Any, TypedStorage] = {}
        self.added = _allowed_names() if weights_only else {}
        # The encoding is that of the strings in files from Python 2.
        super().__init__(contents.pickled, **{"encoding": "utf-8"} | options)

    def takes_tensors(self, function: Any) -> bool:
        return function is Parameter or not any(function is plain for plain in _PLAIN_DATA.values())

    def may_build(self, kind: type) -> bool:
        return kind is collections.OrderedDict or any(
            isinstance(item, type) and (kind is item or (item is np.dtype and issubclass(kind, item)))
            for item in self.added.values()
        )

    def find_class(self, module: str, name: str) -> Any:
        whole = f"{'builtins' if module == '__builtin__' else module}.{name}"
        package = module.partition(".")[0]
        if whole in KINDS and (self.weights_only or name != "UntypedStorage"):
            return KINDS[whole]
        if package == "torch" and name.startswith(_REFUSED):
            raise NotImplementedError("braze does not support complex32 or quantised tensors")
        if self.weights_only:
            if whole in _REBUILDERS:
                return _REBUILDERS[whole]
            if whole not in self.added and whole not in _PLAIN_DATA:
                raise pickle.UnpicklingError(
                    f"Weights only load failed: it names {whole}, which could run code. If you trust "
                    "the file, pass weights_only=False or allow that name with serialization.safe_globals"
                )
            return self.added[whole] if whole in self.added else _PLAIN_DATA[whole]
        if package == "torch":
            return named(module, name)
        return super().find_class(module, name)

    def persistent_load(self, reference: Any) -> Any:
        tag, kind, *rest = reference if isinstance(reference, tuple) else ()
        if tag in ("module", b"module"):
            return kind  # The legacy format keeps a module's source beside its class.
        key, location, count, view = rest if len(rest) == 4 else (*rest, None)
        key, location = (text.decode() if isinstance(text, bytes) else text for text in (key, location))
        kind = dtypes.uint8 if kind is UntypedStorage else kind
        if not isinstance(kind, dtypes.dtype) or type(count) is not int:
            raise RuntimeError(f"storage {key} has no valid type or size")
        if view is not None:
            raise NotImplementedError("it holds a view of a storage, as only PyTorch 0.4 and earlier wrote")
        if key not in self.storages:
            data = self.contents.storage(key, kind, count)
            array = (
                np.frombuffer(data, kind.numpy, count) if isinstance(data, bytes) else data.view(kind.numpy)
            )
            if len(array) != count:
                raise EOFError(f"storage {key} ends too soon")
            self.storages[key] = self.placed(array.byteswap() if self.contents.swapped else array, location)
        return self.storages[key]

    def placed(self, array: Any, location: Any) -> TypedStorage:
        target = self.map_location
        if callable(target):
            chosen: TypedStorage | None = target(TypedStorage.of_array(array, "cpu"), location)
            if chosen is not None:
                return chosen
            target = None
        elif isinstance(target, dict):
            target = target.get(location)
        try:
            where = device_name(location if target is None else target)
        except (RuntimeError, AssertionError) as error:
            raise RuntimeError(f"{error}; pass map_location='cpu' to load its tensors there") from None
        return TypedStorage.of_array(array, where)


def _opened(file: IO[bytes], maps: bool = False) -> Contents:
    if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
        file = io.BytesIO(file.read())
    start = file.tell()
    head = file.read(TAR_SIGNATURE_AT + len(TAR_SIGNATURE))
    file.seek(start)
    if not head:
        raise EOFError("the file is empty")
    if head.startswith(zip_format.SIGNATURE):
        return zip_format.ZipContents(file, maps)
    if head.startswith(pickle.PROTO) and legacy_format.SIGNATURE in head[:32]:
        return legacy_format.LegacyContents(file)
    if any(signature.startswith(head) for signature in (zip_format.SIGNATURE, LEGACY_HEADER)):
        raise EOFError("it is truncated")
    if head[TAR_SIGNATURE_AT:] == TAR_SIGNATURE:
        raise NotImplementedError("it is a tar file, as PyTorch 0.1 wrote; save it again with a later one")
    raise pickle.UnpicklingError(f"it is not a checkpoint: it starts with {head[:4]!r}")


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a checkpoint from a path or a binary file. With `mmap`, a zip file at a path is mapped."""
    if pickle_module not in (None, pickle):
        raise NotImplementedError("load: only Python's own pickle module is supported")
    is_path = isinstance(f, (str, os.PathLike))
    name = os.fspath(f) if is_path else getattr(f, "name", "the buffer")
    untrusted = loads_weights_only(weights_only, pickle_module)
    is_safetensors = is_path and name.endswith(".safetensors")
    if is_safetensors and (callable(map_location) or isinstance(map_location, dict)):
        raise TypeError("load: map_location must be a device for a safetensors file, which names none")
    with open(f, "rb") if is_path else contextlib.nullcontext(f) as file:
        try:
            if is_safetensors:
                from braze.utils.safetensors import load_file  # Its package is optional.

                return load_file(f, map_location or "cpu")
            contents = _opened(file, bool(mmap) and is_path)
            unpickler = _Unpickler(contents, map_location, untrusted, **pickle_load_args)
            result = unpickler.load_bounded() if untrusted else unpickler.load()
            contents.finish()
            return result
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
