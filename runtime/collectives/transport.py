"""Give each operation its memory: a host tensor's own, a GPU's for NCCL, or else a host copy of that."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from braze.runtime import memory
from braze.runtime.collectives.progress import Operation, Steps
from braze.runtime.executors import executor_for
from braze.runtime.lazy import TensorType
from braze.runtime.memory import allocating

if TYPE_CHECKING:
    from braze.runtime.collectives.channel import Channel


class Region(NamedTuple):
    """A flat buffer that nothing else may touch while an operation has it."""

    buffer: memory.Buffer
    type: TensorType


def allocate(type: TensorType) -> Region:
    return Region(executor_for(type.device).allocate(type.nbytes), type)


@allocating
def start(
    channel: Channel,
    name: str,
    source: Region | None,
    target: Region | None,
    arguments: tuple[Any, ...],
    submit: Callable[[Steps], Operation],
) -> Operation:
    """Hand `submit` the steps of the channel's method `name`. `source` and `target` may be one region."""
    either = source or target
    assert either is not None
    on_gpu = either.type.device != "cpu"
    executor: Any = executor_for(either.type.device)
    if on_gpu:
        from braze.runtime.collectives import nccl

        executor.confirm()
        if communicator := nccl.communicator_for(channel, executor.gpu, name, either, arguments):
            assert target is not None
            return communicator.start(name, either, target, arguments, submit)
    sent = None if source is None else executor.download(*source)
    if target is None or target is source:
        received = None if target is None else sent
    else:
        received = (
            np.empty(target.type.shape, target.type.dtype.numpy) if on_gpu else executor.download(*target)
        )
    operation = submit(_holding(getattr(channel, name)(sent, received, *arguments), source, target))
    if on_gpu and target is not None and received is not None:
        operation.finish = lambda: executor.memory.write(target.buffer.address, received.view(np.uint8))
    return operation


def _holding(steps: Steps, *regions: Region | None) -> Steps:
    """Keep the allocator from reusing `regions` until the steps end."""
    yield from steps
