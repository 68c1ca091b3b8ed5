"""How files describe a storage. A plain pickle holds each one as a whole file of the legacy format."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np

from braze.core.recording import host_memory
from braze.core.tensor.devices import device_name
from braze.ir import dtypes
from braze.ops.conversion import LEGACY_NAMES
from braze.storage import TypedStorage, UntypedStorage

MAGIC_NUMBER, PROTOCOL_VERSION = 0x1950A86A20F9469CFC6C, 1001
_SYSTEM = {
    "protocol_version": PROTOCOL_VERSION,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
# The legacy format is five pickles, of which these are the first three, and then each storage's bytes.
LEGACY_HEADER = b"".join(pickle.dumps(part, 2) for part in (MAGIC_NUMBER, PROTOCOL_VERSION, _SYSTEM))

# The element type that each of PyTorch's storage classes stands for.
KINDS = {
    **{
        f"{module}.{name}Storage": dtype
        for dtype, name in LEGACY_NAMES.items()
        for module in ("torch", "torch.cuda")
    },
    "torch.storage.UntypedStorage": dtypes.uint8,
}


def _is_saved_as_bytes(storage: TypedStorage) -> bool:
    return isinstance(storage, UntypedStorage) or storage.dtype not in LEGACY_NAMES


def count_of(storage: TypedStorage) -> int:
    return storage.nbytes() if _is_saved_as_bytes(storage) else storage.size()


def kind_of(storage: TypedStorage) -> tuple[str, str]:
    if _is_saved_as_bytes(storage):
        return "torch.storage", "UntypedStorage"
    return "torch", f"{LEGACY_NAMES[storage.dtype]}Storage"


def bytes_of(storage: TypedStorage) -> memoryview:
    """Return the elements, to be used at once."""
    return host_memory.read(storage.whole).reshape(-1).view(np.uint8).data


def _text(text: str) -> bytes:
    return pickle.BINUNICODE + len(text).to_bytes(4, "little") + text.encode()


def as_file(storage: TypedStorage) -> bytes:
    """Spelled out, since a pickler would import the class that it names."""
    count, key = count_of(storage).to_bytes(8, "little"), _text("0")
    kind = pickle.GLOBAL + "{}\n{}\n".format(*kind_of(storage)).encode()
    fields = _text("storage") + kind + key + _text(str(storage.device)) + pickle.LONG1 + b"\x08" + count
    start = pickle.PROTO + b"\x02"
    reference = start + pickle.MARK + fields + pickle.NONE + pickle.TUPLE + pickle.BINPERSID + pickle.STOP
    keys = start + pickle.EMPTY_LIST + key + pickle.APPEND + pickle.STOP
    return b"".join((LEGACY_HEADER, reference, keys, count, bytes_of(storage)))


class _ReferenceReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in KINDS:
            raise NotImplementedError(f"braze does not support a {module}.{name}")
        return KINDS[f"{module}.{name}"]

    def persistent_load(self, reference: Any) -> Any:
        return reference


def from_file(content: bytes) -> TypedStorage:
    file = io.BytesIO(content)
    magic, _, _, reference, _ = [_ReferenceReader(file).load() for _ in range(5)]
    _, dtype, _, location, count, _ = reference
    start = file.tell() + 8
    if magic != MAGIC_NUMBER or len(content) - start != count * dtype.itemsize:
        raise RuntimeError("a pickled storage is truncated or corrupted")
    return TypedStorage.of_array(np.frombuffer(content, dtype.numpy, count, start), device_name(location))
