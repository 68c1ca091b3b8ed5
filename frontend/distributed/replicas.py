"""Make the ranks' copies of a model the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from braze.core.tensor.tensors import Tensor
from braze.distributed.groups import ProcessGroup
from braze.distributed.transfers import Transfer, described, overwrite, packed, room
from braze.nn.modules.module import Module
from braze.nn.parameter import UninitializedParameter
from braze.runtime.realize import settle

# A broadcast needs about this much memory beside the model's own.
BROADCAST_BYTES = 64 << 20

_serials = itertools.count()


def runs(tensors: Sequence[Tensor], full_bytes: float) -> list[list[int]]:
    """Group positions by type and device, in order. A group ends with the tensor that makes it full."""
    groups: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for position, tensor in enumerate(tensors):
        members, filled = filling.pop((tensor.dtype, tensor.device), ([], 0))
        if not members:
            groups.append(members)
        members.append(position)
        if (filled := filled + tensor._layout.type.nbytes) < full_bytes:
            filling[tensor.dtype, tensor.device] = members, filled
    return sorted(groups, key=max)


def check_alike(module: Module, group: ProcessGroup, with_buffers: bool) -> int:
    """Raise on every rank if their models differ. Return a number that they all know this model by."""
    state = [*module.named_parameters(), *(module.named_buffers() if with_buffers else ())]
    if any(isinstance(tensor, UninitializedParameter) for _, tensor in state):
        raise RuntimeError("DistributedDataParallel: run a lazy module once before wrapping it")
    own = [
        (name, f"{x.dtype.name}{list(x.shape)} on {x.device.type}{' with gradients' * x.requires_grad}")
        for name, x in state
    ]
    (serial, first), *others = group.channel.exchange("DistributedDataParallel", "", (next(_serials), own))
    ranks = group.channel.ranks
    for rank, (_, theirs) in zip(ranks[1:], others):
        for one, other in itertools.zip_longest(first, theirs, fillvalue=("nothing", "more")):
            if one[1] != other[1]:
                raise RuntimeError(
                    f"DistributedDataParallel: the models differ: rank {ranks[0]} has {' '.join(one)}, "
                    f"where rank {rank} has {' '.join(other)}"
                )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise RuntimeError("DistributedDataParallel: the module has no parameter that requires a gradient")
    return int(serial)


def copy_from_first_rank(tensors: Sequence[Tensor], group: ProcessGroup, what: str) -> None:
    for number, positions in enumerate(runs(tensors, BROADCAST_BYTES) if group.size() > 1 else ()):
        members = [tensors[position] for position in positions]
        first, count, sends = members[0], sum(member.numel() for member in members), group.rank() == 0
        flat = packed(members, first.dtype) if sends else room(first, count, first.dtype)
        details = f" of {what}, part {number}: {described(first, count)}"
        transfer = Transfer(group, "broadcast", details, flat if sends else None, flat, 0)
        if not sends:
            overwrite(members, transfer.results(members))
        if flat._layout.type.nbytes >= BROADCAST_BYTES:
            # Parts that piled up would double the model's memory.
            transfer.operation.wait()
            del flat, transfer
            settle()


def copy_state(module: Module, group: ProcessGroup, with_buffers: bool) -> None:
    state = [*module.parameters(), *(module.buffers() if with_buffers else ())]
    copy_from_first_rank(state, group, "the initial state")
    settle()
