"""Each transfer, either cut into tiny pieces or of more elements than 32 bits count."""

import sys

import torch
import torch.distributed as dist

from braze.runtime.collectives import pieces

dist.init_process_group()
RANK, SIZE, HUGE = dist.get_rank(), dist.get_world_size(), sys.argv[1] == "huge"
if not HUGE:
    pieces.PIECE_BYTES = 100
LENGTH = (1 << 31) + 6 if HUGE else 333
SHARE = LENGTH // SIZE


def values(rank, dtype):
    return ((torch.arange(LENGTH) % 251 + rank) % 256).to(dtype)


def share(tensor, rank):
    return tensor[rank * SHARE : (rank + 1) * SHARE]


def total(dtype):
    return sum((values(rank, dtype) for rank in range(1, SIZE)), values(0, dtype))


def check_broadcast(dtype):
    dist.broadcast(tensor := values(RANK, dtype), 1)
    assert tensor.equal(values(1, dtype))


def check_all_reduce(dtype):
    dist.all_reduce(tensor := values(RANK, dtype))
    assert tensor.equal(total(dtype))


def check_reduce(dtype):
    dist.reduce(tensor := values(RANK, dtype), 1)
    assert tensor.equal(total(dtype) if RANK == 1 else values(RANK, dtype))


def check_reduce_scatter(dtype):
    dist.reduce_scatter_tensor(tensor := torch.empty(SHARE, dtype=dtype), values(RANK, dtype))
    assert tensor.equal(share(total(dtype), RANK))


def check_all_gather(dtype):
    dist.all_gather_into_tensor(tensor := torch.empty(LENGTH, dtype=dtype), share(values(0, dtype), RANK))
    assert tensor.equal(values(0, dtype))


def check_gather(dtype):
    shares = [torch.empty(SHARE, dtype=dtype) for _ in range(SIZE if RANK == 1 else 0)]
    dist.gather(share(values(0, dtype), RANK), shares, 1)
    assert all(part.equal(share(values(0, dtype), rank)) for rank, part in enumerate(shares))


def check_scatter(dtype):
    shares = values(1, dtype).chunk(SIZE) if RANK == 1 else None
    dist.scatter(tensor := torch.empty(SHARE, dtype=dtype), shares, 1)
    assert tensor.equal(share(values(1, dtype), RANK))


def check_messages(dtype):
    if RANK == 0:
        dist.send(values(0, dtype), 1)
    elif RANK == 1:
        dist.recv(tensor := torch.empty(LENGTH, dtype=dtype), 0)
        assert tensor.equal(values(0, dtype))


def check_objects(dtype):
    dist.all_gather_object(objects := [None] * SIZE, bytes([RANK + 1]) * (LENGTH if RANK == 1 else 5))
    assert [x.count(rank + 1) for rank, x in enumerate(objects)] == [5, LENGTH, 5][:SIZE]


for name, check in list(globals().items()):
    for dtype in [torch.uint8, *([] if HUGE else [torch.float64])] if name.startswith("check_") else ():
        check(dtype)
print("passed", end="")
