"""The wrapper with which PyTorch splits a batch over the GPUs of one process."""

from __future__ import annotations

from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn.modules.module import Module


def _index(device: Any) -> int:
    return device if isinstance(device, int) else braze.device(device).index or 0


class DataParallel(Module):
    """Runs `module` on the whole batch, on the device that holds its parameters."""

    dim = 0
    output_device: Any = None

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module = module
        self._place(device_ids, output_device, dim)

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        state = vars(self)
        self._place(state.pop("device_ids"), state.pop("output_device"), state.pop("dim"))

    def _place(self, device_ids: Any, output_device: Any, dim: int) -> None:
        self.device_ids: list[int] = []
        # With no GPU, PyTorch's wrapper holds nothing more.
        if braze.cuda.is_available():
            self.device_ids = [_index(x) for x in device_ids or range(braze.cuda.device_count())]
            self.output_device = self.device_ids[0] if output_device is None else _index(output_device)
            self.dim, self.src_device_obj = dim, braze.device("cuda", self.device_ids[0])

    def forward(self, *inputs: Any, **options: Any) -> Any:
        first = next(self.parameters(), None)

        def moved(x: Any) -> Any:
            return x.to(first.device) if first is not None and isinstance(x, Tensor) else x

        return self.module(*map(moved, inputs), **{name: moved(x) for name, x in options.items()})


def data_parallel(
    module: Module, inputs: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:  # fmt: skip
    inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*inputs, **module_kwargs or {})
