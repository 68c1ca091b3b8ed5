"""Updates that touch only the rows where a sparse gradient has entries."""

from __future__ import annotations

from braze.core.tensor.tensors import Tensor
from braze.optim.optimizer import Group
from braze.runtime.realize import settle


class Rows:
    """The distinct rows of a parameter's gradient, whose values are `grad`."""

    def __init__(self, parameter: Tensor) -> None:
        assert parameter._grad is not None
        gradient = parameter._grad.coalesce()
        self.index, self.grad = tuple(gradient._indices()), gradient._values()

    def of(self, *tensors: Tensor) -> list[Tensor]:
        return [tensor[self.index] for tensor in tensors]

    def write(self, targets: tuple[Tensor, ...], results: list[Tensor]) -> None:
        for target, result in zip(targets, results):
            target.index_put_(self.index, result)
        # The next gradient's rows are read. That could run these writes one by one, and each on a copy.
        settle()


def refuse_weight_decay(name: str, group: Group) -> None:
    if group["weight_decay"]:
        raise RuntimeError(f"{name}: weight_decay is not compatible with sparse gradients")
