"""Give a channel's operations the memory they need: a tensor's own, a host copy of it, or a GPU's for NCCL."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from braze.runtime import memory
from braze.runtime.collectives.progress import Operation, Steps
from braze.runtime.executors import executor_for
from braze.runtime.lazy import TensorType

if TYPE_CHECKING:
    from braze.runtime.collectives.channel import Channel


class Region(NamedTuple):
    """A flat buffer that nothing else may touch while an operation has it."""

    buffer: memory.Buffer
    type: TensorType


def _device_memory(type: TensorType) -> Any:
    return executor_for(type.device).memory  # type: ignore[attr-defined]


def allocate(type: TensorType) -> Region:
    return Region((memory if type.device == "cpu" else _device_memory(type)).allocate(type.nbytes), type)


def start(
    channel: Channel,
    name: str,
    source: Region | None,
    target: Region | None,
    arguments: tuple[Any, ...],
    submit: Callable[[Steps], Operation],
) -> Operation:
    """Hand `submit` the steps of the channel's method `name`. `source` and `target` may be one region."""
    device = (source or target).type.device  # type: ignore[union-attr]
    sent = None if source is None else executor_for(device).download(*source)
    if target is None or target is source:
        received = None if target is None else sent
    elif device == "cpu":
        received = executor_for(device).download(*target)
    else:
        received = np.empty(target.type.shape, target.type.dtype.numpy)
    operation = submit(_holding(getattr(channel, name)(sent, received, *arguments), source, target))
    if device != "cpu" and target is not None and received is not None:
        operation.finish = lambda: _device_memory(target.type).write(
            target.buffer.address, received.view(np.uint8)
        )
    return operation


def _holding(steps: Steps, *regions: Region | None) -> Steps:
    """Keep the allocator from reusing `regions` until the steps end."""
    yield from steps
