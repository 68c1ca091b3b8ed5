"""Two ranks on the stand-in CUDA driver and a stand-in NCCL. Each prints what carried its tensors."""

import ctypes
import os
import sys
import threading
import time
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
import torch
import torch.distributed as dist
from mpi4py import MPI

from tests.gpu import stand_in_driver
from tests.gpu.stand_in_driver import takes

LIBRARY, SETTING = sys.argv[1:]
RANK = int(os.environ["RANK"])
WIRE = MPI.COMM_WORLD.Dup()
carried, counts = set(), []


class Driver(stand_in_driver.Driver):
    @takes(c_void_p, c_int, c_int)
    def cuDeviceGetPCIBusId(self, out, length, index):
        ctypes.memmove(out, b"0000:%02d:00.0\0" % index, 13)

    @takes(c_uint64)
    def cuEventQuery(self, event):
        """Work runs only after it has been reported unfinished, and never beside the compiler."""
        result = super().cuEventQuery(event)
        if result and threading.current_thread() is threading.main_thread():
            self.cuCtxSynchronize()
        return result


def run(name, source, target, count, kind, option):
    dtype = np.dtype({0: "int8", 1: "uint8", 2: "int32", 4: "int64", 7: "float32", 8: "float64"}[kind])

    def array(address, shares=1):
        assert driver.owner(address, size := count * shares * dtype.itemsize) == driver.context
        return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)

    everyone = np.stack(WIRE.allgather(array(source, 2 if name == b"ncclReduceScatter" else 1)))
    if name == b"ncclAllGather":
        array(target, 2)[:] = everyone.ravel()
    elif name == b"ncclBroadcast":
        array(target)[:] = everyone[option]
    else:
        combined = [np.sum, np.prod, np.max, np.min][option](everyone, axis=0)
        array(target)[:] = combined if name == b"ncclAllReduce" else combined.reshape(2, -1)[RANK]


@ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p, c_void_p, c_size_t, c_int, c_int, c_uint64)
def collective(name, *arguments):
    carried.add(name)
    counts.append(arguments[2])
    driver.enqueue(arguments[-1], run, name, *arguments[:-1])
    return 0


driver = Driver().install()
if SETTING == "no nccl" and RANK == 1:
    from cuda import pathfinder

    def not_found(name, load=pathfinder.load_nvidia_dynamic_lib):
        if name == "nccl":
            raise pathfinder.DynamicLibNotFoundError(name)
        return load(name)

    pathfinder.load_nvidia_dynamic_lib = not_found
else:
    nccl = ctypes.CDLL(LIBRARY, ctypes.RTLD_GLOBAL)
    c_void_p.in_dll(nccl, "collective").value = ctypes.cast(collective, c_void_p).value

torch.cuda.set_device(0 if SETTING == "one gpu" else RANK)
dist.init_process_group("nccl")


def own():
    return torch.tensor([[1.0, 5.0], [2.0, 3.0]][RANK], device="cuda")


dist.all_reduce(x := own(), dist.ReduceOp.MAX)
assert x.tolist() == [2, 5]
dist.broadcast(x := own(), 1)
assert x.tolist() == [2, 3]
dist.all_gather_into_tensor(x := torch.zeros(4, device="cuda"), own())
assert x.tolist() == [1, 5, 2, 3]
dist.reduce_scatter_tensor(x := torch.zeros(1, device="cuda"), own())
assert x.tolist() == [[3], [8]][RANK]
(dist.recv if RANK else dist.send)(x := own(), 1 - RANK)
assert x.tolist() == [1, 5]

if SETTING != "no nccl":
    model = torch.nn.Linear(2, 1, bias=False).cuda()
    parallel = torch.nn.parallel.DistributedDataParallel(model, device_ids=[torch.cuda.current_device()])
    parallel(own().cpu()).sum().backward()
    assert model.weight.grad.tolist() == [[1.5, 4]]
    dist.all_gather_object(weights := [None, None], model.weight.tolist())
    assert weights[0] == weights[1]

if SETTING == "nccl":
    # The second rank is late in the first group, so that the other group's collective is ready sooner.
    groups = [dist.group.WORLD, dist.new_group([0, 1])]
    for group in groups:
        dist.all_reduce(own(), group=group)
    tensors = [torch.ones(size, device="cuda").realize() for size in (3, 4)]
    first, late = dist.group.WORLD.channel, time.monotonic() + 0.3 * RANK

    def lagging(*arguments, exchange=first._exchange_lines):
        yield from exchange(*arguments)
        yield lambda: time.monotonic() > late

    first._exchange_lines = lagging
    counts.clear()
    for work in [dist.all_reduce(x, group=group, async_op=True) for x, group in zip(tensors, groups)][::-1]:
        work.wait()
    assert counts == [3, 4] and [x.sum().item() for x in tensors] == [6, 8]

assert not driver.faults and len(carried) in (0, 4)
if carried:
    assert (c_int.in_dll(nccl, "ranks").value, c_int.in_dll(nccl, "own_rank").value) == (2, RANK)
print("nccl" if carried else "host", end="")
