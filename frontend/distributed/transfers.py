"""Tensors on their way between ranks.

An operation realizes what it sends and starts at the call, so all ranks issue theirs in program order
whatever else they read. Only the wait is a node of the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from braze import ir
from braze.core.recording.calls import Call
from braze.core.recording.composite import composite
from braze.core.recording.writes import assign
from braze.core.tensor.layout import checked_type, dense
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor, from_node
from braze.distributed.groups import ProcessGroup
from braze.ir import Index, Shape, Value, dtypes
from braze.ir.primitives import collectives
from braze.runtime.collectives import progress, transport
from braze.runtime.collectives.progress import Operation, Steps
from braze.runtime.collectives.transport import Region
from braze.runtime.lazy import stored_node
from braze.runtime.realize import realize, record


@composite
def _pack(tensors: Sequence[Value], dtype: dtypes.dtype) -> Value:
    return ir.concat([x.to(dtype).reshape((x.numel(),)) for x in tensors], 0)


@composite
def _unpack(
    flat: Value, finished: Value | None, start: Index, shape: Shape, dtype: dtypes.dtype, divisor: int
) -> Value:
    part = flat.narrow(0, start, ir.symbolic.product(shape)).reshape(shape)
    part = part if finished is None else collectives.received(part, finished)
    return (part if divisor == 1 else part / divisor).to(dtype)


def reducible(dtype: dtypes.dtype) -> dtypes.dtype:
    """Return the type to combine values in. MPI has no arithmetic for narrow floats or booleans."""
    return dtypes.uint8 if dtype is dtypes.bool_ else dtypes.computed_in(dtype)


def packed(tensors: Sequence[Tensor], dtype: dtypes.dtype) -> Tensor:
    """Return the tensors end to end. The kernels that compute them can write straight into it."""
    flat: Tensor = _pack([tensor.detach() for tensor in tensors], dtype)
    return flat


def room(like: Tensor, count: int, dtype: dtypes.dtype) -> Tensor:
    """Return a flat tensor to receive into, on the device of `like`."""
    region = transport.allocate(checked_type((count,), dtype, like._layout.device))
    return from_node(stored_node(*region), dense(region.type))


def parts(flat: Tensor, finished: Tensor | None, likes: Sequence[Tensor], divisor: int = 1) -> list[Tensor]:
    """Cut a flat tensor into the shapes and types of `likes`."""
    result, start = [], 0
    for like in likes:
        result.append(_unpack(flat, finished, start, like.shape, like.dtype, divisor))
        start += like.numel()
    return result


def overwrite(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """Write as PyTorch's collectives do, unseen by autograd and by version counters."""
    with no_grad():
        for target, value in zip(targets, values):
            assign(target.data, value, "collective", fresh=True)


class _Ticket(int):
    """An operation's number, which keeps the operation alive for as long as a node may wait for it."""

    operation: Operation


@functools.cache
def _wait_call(name: str, device: str) -> Call:
    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        return [collectives.wait(name, progress.wait_for, numbers[0])]

    return Call(name, ("wait", name), body, [], [dtypes.int64], device=device)


def _region(flat: Tensor | None) -> Region | None:
    if flat is None:
        return None
    if flat._cell.node.buffer is None:
        realize([flat._cell.node], explicit=True)  # Fused, a bucket's gradients are written straight into it.
    return Region(flat._cell.node.buffer, flat._layout.type)


class Transfer:
    """The channel's method `name`, under way on flat tensors that no user holds.

    Ranks must agree on `details`. An operation between two ranks has none, and waits for no other.
    """

    def __init__(
        self,
        group: ProcessGroup,
        name: str,
        details: str | None,
        source: Tensor | None,
        target: Tensor | None,
        *arguments: Any,
    ) -> None:
        channel, self.target = group.channel, target

        def submit(steps: Steps) -> Operation:
            if details is None:
                return Operation(name, steps, None, channel.timeout)
            return channel.collective(name, details, steps)

        sent = _region(source)
        received = sent if target is source else _region(target)
        self.operation = transport.start(channel, name, sent, received, arguments, submit)

    @functools.cached_property
    def finished(self) -> Tensor:
        assert self.target is not None
        ticket = _Ticket(self.operation.ticket)
        ticket.operation = self.operation
        call = _wait_call(self.operation.name, self.target._layout.device)
        return from_node(record(call, (), (ticket,)), call.layout)

    def results(self, likes: Sequence[Tensor], divisor: int = 1) -> list[Tensor]:
        """Return what arrives, as pending tensors. Computing any of them waits for it."""
        return [] if self.target is None else parts(self.target, self.finished, likes, divisor)


def described(tensor: Tensor, count: int | None = None) -> str:
    return f"{tensor.numel() if count is None else count} {tensor.dtype.name} values on {tensor.device.type}"


class Work:
    """A call with `async_op=True`. Its tensors change only once it has ended, so no realize waits for it."""

    def __init__(self, operation: Operation, deliver: Callable[[], None] | None = None) -> None:
        self._operation, self._deliver = operation, deliver
        _undelivered[self] = None

    def is_completed(self) -> bool:
        progress.advance()
        return self._operation.done and self.wait()

    def wait(self, timeout: Any = None) -> bool:
        self._operation.wait(timeout.total_seconds() if timeout else None)
        # A program may rely on a later call, such as a barrier, to know that earlier ones have ended.
        for work in [work for work in _undelivered if work._operation.done]:
            del _undelivered[work]
            deliver, work._deliver = work._deliver, None
            if deliver is not None and work._operation.error is None:
                deliver()
        return True


_undelivered: dict[Work, None] = {}
