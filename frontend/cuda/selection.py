"""Which GPU an argument means."""

from __future__ import annotations

from typing import cast

from braze.core.tensor.devices import DeviceLike, device_name
from braze.runtime.cuda.executor import CudaExecutor
from braze.runtime.executors import executor_for


def name_of(device: DeviceLike) -> str:
    name = device_name("cuda" if device is None else device)
    if not name.startswith("cuda"):
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return name


def executor_of(device: DeviceLike) -> CudaExecutor:
    return cast(CudaExecutor, executor_for(name_of(device)))
