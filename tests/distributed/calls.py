"""Every call of torch.distributed, on braze. Each rank knows what the others hold, and so what to expect."""

import datetime
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from braze.runtime import cores

FOLDER = Path(sys.argv[1])
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LAST = SIZE - 1
DEVICE = os.environ.get("BRAZE_TEST_DEVICE", "cpu")


def values(rank):
    return (np.arange(6).reshape(2, 3) + 2 * rank) % 5 + 1


ALL = np.stack([values(rank) for rank in range(SIZE)])


def own(dtype=torch.float32):
    return torch.tensor(values(RANK), device=DEVICE).to(dtype)


def blank(*shape):
    return torch.zeros(shape or (2, 3), device=DEVICE)


def same(tensors, expected):
    got = [x.tolist() for x in tensors] if isinstance(tensors, list) else tensors.tolist()
    np.testing.assert_array_equal(got, expected)


def await_file(name):
    deadline = time.monotonic() + 60
    while not (FOLDER / name).exists():
        assert time.monotonic() < deadline, f"{name} never came"
        time.sleep(0.01)


def check_the_environment():
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (RANK, SIZE, "nccl")
    assert (os.environ["LOCAL_RANK"], os.environ["LOCAL_WORLD_SIZE"]) == (str(RANK), str(SIZE))
    assert torch.get_num_threads() == max(cores.allowance().share() // SIZE, 1)
    sampler = torch.utils.data.DistributedSampler(range(3 * SIZE), shuffle=False)
    assert list(sampler) == [RANK, RANK + SIZE, RANK + 2 * SIZE]


def check_reductions():
    op = dist.ReduceOp
    for dtype, how, expected in [
        (torch.float32, op.SUM, ALL.sum(0)),
        (torch.float32, op.AVG, ALL.mean(0)),
        (torch.float64, op.PRODUCT, ALL.prod(0)),
        (torch.float32, op.MIN, ALL.min(0)),
        (torch.int64, op.MAX, ALL.max(0)),
        (torch.int64, op.BXOR, np.bitwise_xor.reduce(ALL)),
        (torch.uint16, op.MAX, ALL.max(0)),
        (torch.float8_e4m3fn, op.MIN, ALL.min(0)),
        (torch.int8, op.SUM, ALL.sum(0)),
        (torch.bfloat16, op.SUM, ALL.sum(0)),
        (torch.float16, op.AVG, ALL.mean(0)),
    ]:
        tensor = own(dtype)
        assert dist.all_reduce(tensor, how) is None
        assert tensor.dtype is dtype
        same(tensor, expected)
    dist.all_reduce(turned := own() * (1 + 2j), op.AVG)
    same(turned.imag, 2 * ALL.mean(0))
    dist.broadcast(turned := (own() * 1j).conj(), LAST)
    same(turned.imag, -ALL[LAST])
    flags = own() > 3
    dist.all_reduce(flags)
    same(flags, (ALL > 3).any(0))
    dist.reduce(tensor := own(), LAST)
    same(tensor, ALL.sum(0) if RANK == LAST else ALL[RANK])
    dist.reduce_scatter(part := blank(), [own() * (rank + 1) for rank in range(SIZE)])
    same(part, ALL.sum(0) * (RANK + 1))
    dist.reduce_scatter_tensor(part, torch.cat([own() + rank for rank in range(SIZE)]), op.MAX)
    same(part, ALL.max(0) + RANK)


def check_moves():
    dist.broadcast(tensor := own(torch.bfloat16), LAST)
    same(tensor, ALL[LAST])
    dist.all_gather(shares := [blank() for _ in range(SIZE)], own())
    same(shares, ALL)
    dist.all_gather_into_tensor(whole := blank(SIZE, 2, 3), own())
    same(whole, ALL)
    dist.gather(-own(), shares if RANK == 1 else None, dst=1)
    same(shares, -ALL if RANK == 1 else ALL)
    dist.scatter(tensor := blank(), shares if RANK == 1 else None, src=1)
    same(tensor, -ALL[RANK])
    dist.all_gather_object(objects := [None] * SIZE, {"name": "é" * RANK})
    assert objects == [{"name": "é" * rank} for rank in range(SIZE)]
    dist.broadcast_object_list(objects := [RANK, own()], LAST)
    assert objects[0] == LAST
    same(objects[1], ALL[LAST])


def check_messages():
    before, after = (RANK - 1) % SIZE, (RANK + 1) % SIZE
    work = dist.irecv(tensor := blank(), before, tag=7)
    # A step settles all that is pending, which must not include a message that no one has sent yet.
    torch.optim.SGD([blank().requires_grad_()], lr=1).step()
    dist.send(own(), after, tag=7)
    work.wait()
    same(tensor, ALL[before])
    if RANK == 0:
        for _ in range(LAST):
            sender = dist.recv(tensor)
            same(tensor, ALL[sender])
    else:
        dist.isend(own(), 0).wait()


def check_aliases():
    base = own()
    copy, earlier = base.clone(), base * 2
    dist.all_reduce(base[:, 1])
    same(base, np.where([False, True, False], ALL.sum(0), ALL[RANK]))
    same([copy, earlier], [ALL[RANK], 2 * ALL[RANK]])
    array = values(RANK).astype(np.float32)
    dist.all_reduce(torch.from_numpy(array).T, async_op=True).wait()
    same(array, ALL.sum(0))
    weight = own().requires_grad_()
    dist.broadcast(weight, 0)
    same(weight, ALL[0])
    assert weight.is_leaf
    dist.all_reduce(scalar := torch.tensor(RANK + 1, device=DEVICE))
    assert scalar.item() == SIZE * (SIZE + 1) // 2
    dist.all_reduce(empty := blank(0, 3))
    assert empty.shape == (0, 3)


def check_that_reads_do_not_order_collectives():
    tensors = [own() * factor for factor in range(4)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    for factor in {0: [3, 1, 0, 2], 1: []}.get(RANK, [2]):
        works[factor].wait()
        same(tensors[factor], factor * ALL.sum(0))
    dist.barrier()
    same(tensors[3], 3 * ALL.sum(0))
    assert all(work.is_completed() for work in works)


def check_progress_while_a_rank_does_something_else():
    tensor = torch.ones(1 << 20, device=DEVICE)
    work = dist.all_reduce(tensor, async_op=True)
    if RANK == 0:
        work.wait()
        (FOLDER / "reduced").touch()
    await_file("reduced")
    work.wait()
    assert tensor.min().item() == tensor.max().item() == SIZE


def check_dumps():
    dist.all_reduce(tensor := own())
    if RANK == 0:
        for stage in ("recorded", "optimized", "kernels"):
            assert "all_reduce" in torch.debug.dump(tensor + 1, stage=stage)
        assert "all_reduce" in dict(torch.debug.graph(tensor).nodes(data="op")).values()


def check_subgroups():
    members = sorted({1, LAST})
    group = dist.new_group(members)
    tensor = own()
    if RANK in members:
        assert (dist.get_rank(group), dist.get_world_size(group)) == (members.index(RANK), len(members))
        dist.broadcast(tensor, LAST, group)
        same(tensor, ALL[LAST])
    else:
        assert dist.get_rank(group) == -1
        with pytest.warns(UserWarning, match="outside the given group"):
            dist.broadcast(tensor, LAST, group)


def check_bad_calls():
    for error, message, call in [
        (TypeError, "expected a tensor, not list", lambda: dist.all_reduce([1.0])),
        (RuntimeError, "cannot use ReduceOp.BAND", lambda: dist.all_reduce(own(), dist.ReduceOp.BAND)),
        (RuntimeError, "single memory location", lambda: dist.all_reduce(blank(1).expand(3))),
        (ValueError, "no rank 9", lambda: dist.broadcast(own(), 9)),
        (ValueError, f"for each of {SIZE} ranks", lambda: dist.all_gather([blank()], own())),
        (ValueError, "its own peer", lambda: dist.send(own(), RANK)),
        (ValueError, "initialized already", dist.init_process_group),
        (RuntimeError, r"of \d float32 .* but rank", lambda: dist.all_reduce(blank(1 + (RANK == LAST)))),
        (RuntimeError, "called barrier", lambda: dist.all_reduce(own()) if RANK else dist.barrier()),
    ]:
        with pytest.raises(error, match=message):
            call()
    for count, sent in ((7, "24"), (5, "more")):
        if RANK == 0:
            dist.send(own(), 1)
        elif RANK == 1:
            with pytest.raises(RuntimeError, match=f"holds {4 * count} bytes, but the message has {sent}"):
                dist.recv(tensor := blank(count), 0)
            same(tensor, np.zeros(count))
    if RANK == 0:
        with pytest.raises(RuntimeError, match="barrier: timed out after 0.1 s"):
            dist.barrier(timeout=datetime.timedelta(seconds=0.1))
        (FOLDER / "late").touch()
    else:
        await_file("late")
        dist.barrier()


def check_starting_again():
    dist.destroy_process_group()
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match="call init_process_group first"):
        dist.barrier()
    dist.init_process_group("gloo", "env://", rank=RANK, world_size=SIZE)
    dist.all_reduce(tensor := own())
    same(tensor, ALL.sum(0))


dist.init_process_group("nccl")
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
(FOLDER / f"passed{RANK}").touch()
