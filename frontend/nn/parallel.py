"""Wrappers for several devices. A model runs on one."""

from __future__ import annotations

from typing import Any

from braze.nn.modules.module import Module
from braze.tensors import Tensor


class DataParallel(Module):
    """Runs `module` on the whole batch, on the device that holds its parameters."""

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.output_device, self.dim = (
            module,
            device_ids or [],
            output_device,
            dim,
        )

    def forward(self, *inputs: Any, **options: Any) -> Any:
        first = next(self.parameters(), None)

        def moved(x: Any) -> Any:
            return x.to(first.device) if first is not None and isinstance(x, Tensor) else x

        return self.module(*map(moved, inputs), **{name: moved(x) for name, x in options.items()})


class DistributedDataParallel(Module):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("braze does not support DistributedDataParallel")
