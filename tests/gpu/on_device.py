"""Run a script that was written for the CPU with all its tensors on the GPU.

Its random numbers come from the CPU's stream, so that it should print what it prints there.
"""

import runpy
import sys

import braze
from braze.ops.random import draws, philox, streams

ON_THE_HOST = {
    philox.uniform: lambda x, low, high: x.uniform_(low, high),
    philox.normal: lambda x, mean, std: x.normal_(mean, std),
    philox.integers: lambda x, low, span: x.random_(low, low + span),
    philox.bernoulli: lambda x, chance: x.bernoulli_(chance),
    philox.permutation: lambda x: braze.randperm(len(x), dtype=x.dtype, device="cpu"),
}


def drawn(sample, shape, dtype, device, generator, *parameters):
    return ON_THE_HOST[sample](braze.empty(shape, dtype=dtype, device="cpu"), *parameters).to(device)


if __name__ == "__main__":
    braze.install()
    braze.set_default_device("cuda")
    streams.in_kernel = draws.in_kernel = drawn
    braze.from_numpy = lambda array, original=braze.from_numpy: original(array).cuda()
    runpy.run_path(sys.argv[1], run_name="__main__")
