"""The matrix of a linear function, from its results for all unit vectors at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from braze.autograd.mapping import vmap
from braze.core.recording.registry import functions
from braze.core.tensor.tensors import Tensor


def by_rows(
    linear: Callable[[list[Tensor]], Sequence[Tensor]],
    likes: Sequence[Tensor],
    chunk_size: int | None = None,
    randomness: str = "error",
) -> list[list[Tensor]]:
    """Return a block for each argument and result, of the argument's shape and then the result's."""
    counts, device = [x.numel() for x in likes], likes[0].device

    def at_unit(position: Tensor) -> Sequence[Tensor]:
        starts = [sum(counts[:number]) for number in range(len(counts))]
        places = [
            functions["arange"](a, a + n, device=x.device).view(x.shape)
            for x, a, n in zip(likes, starts, counts)
        ]
        return linear([(own == position.to(x.device)).to(x.dtype) for own, x in zip(places, likes)])

    mapped = vmap(at_unit, randomness=randomness, chunk_size=chunk_size)
    pieces = [x.split(counts) for x in mapped(functions["arange"](sum(counts), device=device))]
    return [[own[n].view((*x.shape, *own[n].shape[1:])) for own in pieces] for n, x in enumerate(likes)]
