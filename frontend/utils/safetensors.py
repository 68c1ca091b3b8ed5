"""`save_file` and `load_file` as in `safetensors.torch`, through the package's NumPy side.

Tensors that share memory or are not contiguous, which `safetensors.torch` refuses, are saved as copies.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from braze.core.recording import host_memory
from braze.core.tensor.devices import DeviceLike, device_name
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes

FLOAT8 = dict(zip(("F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0"), dtypes.FLOAT8))


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise ValueError(f"save_file: {name!r} must be a tensor, not {type(tensor).__name__}")
    # The package writes whatever lies at an array's address, whatever its strides.
    return {name: host_memory.read(tensor).copy("C") for name, tensor in tensors.items()}


def save_file(
    tensors: Mapping[str, Tensor], filename: str | os.PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    safetensors.numpy.save_file(_arrays(tensors), filename, metadata)


def load_file(
    filename: str | os.PathLike[str], device: DeviceLike = "cpu", **options: Any
) -> dict[str, Tensor]:
    """`options` go to the package, such as `backend="pread"`."""
    import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16.

    where = device_name(device)
    with safetensors.safe_open(filename, "np", **options) as file:
        codes = {name: file.get_slice(name).get_dtype() for name in file.offset_keys()}
        # The package gives the 8-bit floats to NumPy only as bytes, and only from a whole file in memory.
        narrow = not FLOAT8.keys().isdisjoint(codes.values())
        deserialize: Any = safetensors.deserialize
        raw = dict(deserialize(Path(filename).read_bytes())) if narrow else {}

        def array(name: str) -> Any:
            if codes[name] not in FLOAT8:
                return file.get_tensor(name)
            return np.frombuffer(raw[name]["data"], FLOAT8[codes[name]].numpy).reshape(raw[name]["shape"])

        return {name: host_memory.from_array(array(name), device=where) for name in codes}
