"""safetensors files, through the safetensors package, with the functions of `safetensors.torch`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import safetensors.numpy

from braze import sharing
from braze.devices import DeviceLike, device_name
from braze.tensors import Tensor


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: sharing.read(tensor).copy() for name, tensor in tensors.items()}


def save_file(
    tensors: Mapping[str, Tensor], filename: str | os.PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    safetensors.numpy.save_file(_arrays(tensors), filename, metadata)


def load_file(filename: str | os.PathLike[str], device: DeviceLike = "cpu") -> dict[str, Tensor]:
    import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16.

    where = device_name(device)
    return {
        name: sharing.from_array(array, device=where)
        for name, array in safetensors.numpy.load_file(filename).items()
    }
