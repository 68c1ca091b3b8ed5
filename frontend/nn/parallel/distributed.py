"""A model that trains on several ranks at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from braze.core.tensor.modes import modes
from braze.nn.modules.module import Module

if TYPE_CHECKING:
    from braze.distributed import ProcessGroup


class DistributedDataParallel(Module):
    """Keeps a copy of `module` on each rank, and averages their gradients during `backward()`.

    Gradients always lie in the buckets, so `gradient_as_bucket_view` changes nothing. Neither do `dim`,
    `output_device` and `check_reduction`, which PyTorch keeps from a time of several GPUs to a process.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        forward_sync_buffers: bool | None = None,
        **unsupported: Any,
    ) -> None:
        from braze.distributed.groups import member_of
        from braze.distributed.replicas import check_alike, copy_state

        super().__init__()
        if given := [name for name, value in unsupported.items() if value is not None and value is not False]:
            raise NotImplementedError(f"DistributedDataParallel: {given[0]} is not supported")
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError("DistributedDataParallel: device_ids takes one device; run one rank for each")
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ValueError(f"DistributedDataParallel: bucket_cap_mb cannot be {bucket_cap_mb}")
        self.module, self.device_ids, self.output_device, self.dim = module, device_ids, output_device, dim
        self.process_group = member_of(process_group, "DistributedDataParallel")
        with_buffers = broadcast_buffers is None or broadcast_buffers
        self.broadcast_buffers = with_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.bucket_cap_mb = bucket_cap_mb
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._serial = check_alike(module, self.process_group, with_buffers)
        if init_sync:
            copy_state(module, self.process_group, with_buffers)
        self._attach_reducer()

    def _attach_reducer(self) -> None:
        from braze.distributed.reducer import Reducer

        allows_unused = self.find_unused_parameters or self.static_graph
        self.reducer = Reducer(
            self.module, self.process_group, self._serial, self.bucket_cap_mb, allows_unused
        )

    def forward(self, *inputs: Any, **options: Any) -> Any:
        from braze.core.tensor.nested import map_tensors
        from braze.distributed.replicas import copy_from_first_rank

        if self.broadcast_buffers and self.require_forward_param_sync:
            copy_from_first_rank(list(self.module.buffers()), self.process_group, "buffers")
        if devices := self.device_ids:
            inputs, options = map_tensors(lambda x: x.to(devices[0]), (inputs, options))
        # As in PyTorch, buffers are sent only after a pass whose gradients were to be averaged.
        self.require_forward_param_sync = modes.grad_enabled and self.require_backward_grad_sync
        with self.reducer.forward_pass(self.require_backward_grad_sync):
            return self.module(*inputs, **options)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let the gradients of forward passes in the block add up locally, until the next pass outside it."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

    def join(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("DistributedDataParallel.join: give every rank the same number of batches")

    def register_comm_hook(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError("DistributedDataParallel.register_comm_hook is not supported")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "reducer"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach_reducer()
