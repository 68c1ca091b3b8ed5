"""TensorBoard logs, written by tensorboardX."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from braze.core.recording import host_memory
from braze.core.tensor.nested import map_tensors
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes

try:
    import tensorboardX
except ImportError as error:
    raise ImportError("braze.utils.tensorboard needs tensorboardX: pip install tensorboardX") from error


def _array(tensor: Tensor) -> Any:
    return host_memory.read(tensor.float() if tensor.dtype is dtypes.bfloat16 else tensor).copy()


def _taking_tensors(add: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(add)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        return add(self, *map_tensors(_array, arguments), **map_tensors(_array, options))

    return call


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        super().__init__(
            log_dir and os.fspath(log_dir), comment, purge_step, max_queue, flush_secs, filename_suffix
        )
        self.log_dir: str = self.logdir

    def get_logdir(self) -> str:
        return self.log_dir

    def add_graph(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("SummaryWriter.add_graph needs TorchScript, which braze lacks")


for _name in dir(SummaryWriter):
    if _name.startswith("add_"):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(SummaryWriter, _name)))
