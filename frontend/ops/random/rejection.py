"""Draws that take a varying number of uniforms. Elements go in turn, which keeps PyTorch's stream."""

from __future__ import annotations

import math
from collections.abc import Sequence

from braze.core.recording import host_memory
from braze.core.recording.registry import publish
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import broadcast_shapes, dtypes
from braze.ops.random import philox_rejection
from braze.ops.random.generators import Generator
from braze.ops.random.streams import (
    Routine,
    Source,
    delivered,
    mapping,
    on_host,
    philox_key,
    require_floating_draw,
    with_zero_gradient,
)
from braze.runtime.realize import realize


def _sampled(name: str, parameters: Sequence[Tensor], generator: Source) -> Tensor:
    model = parameters[-1]._layout
    if modes.levels:
        return mapping(lambda _, *own: _sampled(name, own, generator), model.shape, *parameters)
    if model.device != "cpu":
        return getattr(philox_rejection, name)(
            *[x.detach() for x in parameters], philox_key(model.device, generator)
        )
    nodes = [host_memory.dense_node(x.detach().to(dtypes.float64)) for x in parameters]
    realize(nodes)
    first, *_, last = [node.buffer.address for node in nodes] * 2  # type: ignore[union-attr]
    routine = Routine(f"{name}_double", dtypes.float64, integers=(first, last))
    return delivered(on_host(routine, model.type.shape, model.device, generator), model.dtype, model.device)


@publish(method=False)
def poisson(input: Tensor, generator: Source = None) -> Tensor:
    """Draw counts with each element's rate."""
    require_floating_draw(input.dtype, "poisson")

    def draw(shape: Sequence[int], rates: Tensor) -> Tensor:
        if rates.is_cpu and not ((rates >= 0) & (rates < math.inf)).all():
            raise RuntimeError("poisson: expected every rate to be finite and non-negative")
        return _sampled("poisson", [rates], generator)

    return with_zero_gradient(mapping(draw, input.shape, input), [input])


@publish(method=False)
def binomial(count: Tensor, prob: Tensor, generator: Source = None) -> Tensor:
    """Draw the number of successes in `count` trials."""
    require_floating_draw(prob.dtype, "binomial")
    shape = broadcast_shapes(count.shape, prob.shape)
    return _sampled("binomial", [count.expand(shape), prob.expand(shape)], generator)


def standard_gamma(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """Draw from gamma distributions of rate 1. The result has no gradient."""
    return _sampled("gamma", [concentration], generator)
