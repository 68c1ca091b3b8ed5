"""PyTorch's calls that move tensors and objects between ranks. Roots and peers are ranks of the whole job."""

from __future__ import annotations

import enum
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from braze.core.recording.writes import check_writable
from braze.core.tensor.tensors import Tensor
from braze.distributed.groups import Group, GroupMember, member_of
from braze.distributed.transfers import Transfer, Work, described, overwrite, packed, reducible, room
from braze.ir import dtypes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX = "sum", "avg", "product", "min", "max"
    BAND, BOR, BXOR = "band", "bor", "bxor"


def _for_members(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """Let the ranks outside a call's `group` pass it by."""
    position = list(inspect.signature(function).parameters).index("group")

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result | None:
        group = arguments[position] if len(arguments) > position else options.get("group")
        if group != GroupMember.NON_GROUP_MEMBER:
            return function(*arguments, **options)
        warnings.warn(f"{function.__name__} does nothing on a rank outside the given group", stacklevel=2)
        return None

    return call


def _check(name: str, *tensors: Any, written: bool = True) -> None:
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}: expected a tensor, not {type(tensor).__name__}")
        if written:
            check_writable(tensor.data, name)


def _check_shares(name: str, own: Tensor, shares: Any, count: int, written: bool) -> list[Tensor]:
    """Return one tensor that holds a share like `own` for each rank, or a list of the shares, as a list."""
    listed = [shares] if isinstance(shares, Tensor) else list(shares or ())
    _check(name, own, written=not written)
    _check(name, *listed, written=written)
    sizes = [own.numel() * count] if isinstance(shares, Tensor) else [own.numel()] * count
    if [(x.numel(), x.dtype, x.device) for x in listed] != [(size, own.dtype, own.device) for size in sizes]:
        found = ", ".join(map(described, listed)) or "nothing"
        raise ValueError(f"{name}: expected {described(own)} for each of {count} ranks, but got {found}")
    return listed


def _combination(name: str, op: ReduceOp, dtype: dtypes.dtype) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, not {op!r}")
    refused = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR) if dtype.is_inexact else (ReduceOp.AVG,)
    if op in refused or (dtype.is_complex and op not in (ReduceOp.SUM, ReduceOp.AVG)):
        raise RuntimeError(f"{name}: cannot use {op} with {dtype}")
    if op is ReduceOp.SUM and dtype is dtypes.bool_:
        return "max"  # A count of 256 would wrap to false.
    return "sum" if op is ReduceOp.AVG else str(op.value)


def _awaited_unless(async_op: bool, work: Work) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def _ending(transfer: Transfer, targets: Sequence[Tensor], async_op: bool, divisor: int = 1) -> Work | None:
    work = Work(transfer.operation, lambda: overwrite(targets, transfer.results(targets, divisor)))
    return _awaited_unless(async_op, work)


@_for_members
def barrier(
    group: Group = None, async_op: bool = False, device_ids: Any = None, timeout: Any = None
) -> Work | None:
    """Wait for all ranks. It runs on the host, so it needs no `device_ids`."""
    channel = member_of(group, "barrier").channel
    operation = channel.collective("barrier", "", channel.barrier())
    if timeout is not None:
        operation.timeout = timeout.total_seconds()
    return _awaited_unless(async_op, Work(operation))


@_for_members
def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    """Copy one rank's tensor into every other's."""
    own = member_of(group, "broadcast")
    root = own.position_of(src, "broadcast")
    sends = root == own.rank()
    _check("broadcast", tensor, written=not sends)
    flat = packed([tensor], tensor.dtype) if sends else room(tensor, tensor.numel(), tensor.dtype)
    details = f" of {described(tensor)} from rank {src}"
    transfer = Transfer(own, "broadcast", details, flat if sends else None, flat, root)
    return _ending(transfer, [] if sends else [tensor], async_op)


@_for_members
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' tensors in place, on every rank."""
    own = member_of(group, "all_reduce")
    _check("all_reduce", tensor)
    combine, flat = _combination("all_reduce", op, tensor.dtype), packed([tensor], reducible(tensor.dtype))
    transfer = Transfer(own, "all_reduce", f" ({op.value}) of {described(tensor)}", flat, flat, combine)
    return _ending(transfer, [tensor], async_op, own.size() if op is ReduceOp.AVG else 1)


@_for_members
def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' tensors in place, on one rank."""
    own = member_of(group, "reduce")
    _check("reduce", tensor)
    root, combine = own.position_of(dst, "reduce"), _combination("reduce", op, tensor.dtype)
    flat = packed([tensor], reducible(tensor.dtype))
    target = room(flat, flat.numel(), flat.dtype) if root == own.rank() else None
    details = f" ({op.value}) of {described(tensor)} to rank {dst}"
    transfer = Transfer(own, "reduce", details, flat, target, combine, root)
    return _ending(transfer, [tensor], async_op, own.size() if op is ReduceOp.AVG else 1)


@_for_members
def all_gather(
    tensor_list: Sequence[Tensor] | Tensor, tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill a list with each rank's tensor, on every rank."""
    own = member_of(group, "all_gather")
    targets = _check_shares("all_gather", tensor, tensor_list, own.size(), written=True)
    target = room(tensor, own.size() * tensor.numel(), tensor.dtype)
    transfer = Transfer(own, "all_gather", f" of {described(tensor)}", packed([tensor], tensor.dtype), target)
    return _ending(transfer, targets, async_op)


def all_gather_single(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Join the ranks' tensors in one, on every rank."""
    return all_gather(output_tensor, input_tensor, group, async_op)


@_for_members
def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor] | Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' lists, and give each rank its own item."""
    own = member_of(group, "reduce_scatter")
    sources = _check_shares("reduce_scatter", output, input_list, own.size(), written=False)
    combine, flat = _combination("reduce_scatter", op, output.dtype), packed(sources, reducible(output.dtype))
    details, target = f" ({op.value}) of {described(output)}", room(flat, output.numel(), flat.dtype)
    transfer = Transfer(own, "reduce_scatter", details, flat, target, combine)
    return _ending(transfer, [output], async_op, own.size() if op is ReduceOp.AVG else 1)


def reduce_scatter_single(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' tensors, and give each rank its own share."""
    return reduce_scatter(output, input, op, group, async_op)


def _root_shares(name: str, tensor: Tensor, shares: Any, count: int, is_root: bool) -> list[Tensor]:
    if is_root:
        return _check_shares(name, tensor, shares, count, written=name == "gather")
    if shares:
        raise ValueError(f"{name}: only the root may give a {name}_list")
    _check(name, tensor, written=name == "scatter")
    return []


@_for_members
def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Fill a list with each rank's tensor, on one rank."""
    own = member_of(group, "gather")
    root = own.position_of(dst, "gather")
    targets = _root_shares("gather", tensor, gather_list, own.size(), root == own.rank())
    target = room(tensor, own.size() * tensor.numel(), tensor.dtype) if targets else None
    details = f" of {described(tensor)} to rank {dst}"
    transfer = Transfer(own, "gather", details, packed([tensor], tensor.dtype), target, root)
    return _ending(transfer, targets, async_op)


@_for_members
def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give each rank its item of one rank's list."""
    own = member_of(group, "scatter")
    root = own.position_of(src, "scatter")
    sources = _root_shares("scatter", tensor, scatter_list, own.size(), root == own.rank())
    flat = packed(sources, tensor.dtype) if sources else None
    target = room(tensor, tensor.numel(), tensor.dtype)
    transfer = Transfer(own, "scatter", f" of {described(tensor)} from rank {src}", flat, target, root)
    return _ending(transfer, [tensor], async_op)


def _message(name: str, tensor: Tensor, rank: int | None, group: Group, tag: int, *rest: Any) -> Transfer:
    from braze.runtime.collectives.channel import FAREWELL_TAG

    own, sends = member_of(group, name), name == "send"
    _check(name, tensor, written=not sends)
    peer = None if rank is None and not sends else own.position_of(rank, name)  # type: ignore[arg-type]
    if peer == own.rank():
        raise ValueError(f"{name}: rank {rank} cannot be its own peer")
    if not 0 <= tag < FAREWELL_TAG:
        raise ValueError(f"{name}: tag must be from 0 to {FAREWELL_TAG - 1}, not {tag}")
    if sends:
        return Transfer(own, name, None, packed([tensor], tensor.dtype), None, peer, tag)
    return Transfer(own, name, None, None, room(tensor, tensor.numel(), tensor.dtype), peer, tag, *rest)


@_for_members
def isend(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> Work | None:
    """Start to send a tensor, and return the work to wait for."""
    return _ending(_message("send", tensor, dst, group, tag), [], True)


@_for_members
def send(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> None:
    """Send a tensor, and wait until that is done."""
    _ending(_message("send", tensor, dst, group, tag), [], False)


@_for_members
def irecv(tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0) -> Work | None:
    """Start to receive a tensor, and return the work to wait for."""
    return _ending(_message("recv", tensor, src, group, tag, []), [tensor], True)


@_for_members
def recv(tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0) -> int:
    """Receive from `src` or, with None, from any rank. Return the sender."""
    senders: list[int] = []
    _ending(_message("recv", tensor, src, group, tag, senders), [tensor], False)
    return senders[0]


@_for_members
def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill a list with each rank's picklable object, on every rank."""
    own = member_of(group, "all_gather_object")
    if len(object_list) < own.size():
        raise ValueError(f"all_gather_object: the list has {len(object_list)} places for {own.size()} ranks")
    object_list[: own.size()] = own.channel.exchange("all_gather_object", "", obj)


@_for_members
def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Group = None, device: Any = None
) -> None:
    """Objects travel as pickles through host memory, so no `device` is needed."""
    own = member_of(group, "broadcast_object_list")
    root = own.position_of(src, "broadcast_object_list")
    details, sends = f" of {len(object_list)} objects from rank {src}", root == own.rank()
    objects = own.channel.exchange("broadcast_object_list", details, object_list if sends else None)[root]
    if not sends:
        object_list[:] = objects
