"""Random draws under `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from braze.core.tensor.levels import running
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.core.transforms.batching import Batch


def drawn(draw: Callable[..., Tensor], shape: Sequence[int], parameters: Sequence[Tensor] = ()) -> Tensor:
    """Return `draw(shape, *parameters)`: one draw for all samples, or one of a shape that holds them all."""
    levels = [level for level in modes.levels if isinstance(level, Batch)]
    if not levels:
        with running(()):
            return draw(shape, *parameters)
    level = levels[-1]
    if level.randomness == "error":
        raise RuntimeError(
            "vmap: called random operation while in randomness error mode; pass 'different' or 'same'"
        )
    each = level.randomness == "different" and level.size >= 0
    if each:
        shape, parameters = (level.size, *shape), [level.spread(x.detach()) for x in parameters]
    with level.outside():
        result = drawn(draw, shape, parameters)
    return level.wrapped(result) if each else result
