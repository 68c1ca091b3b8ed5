"""A softmax over many classes that gives the rare ones less room (Grave and others, 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn.modules.container import ModuleList, Sequential
from braze.nn.modules.layer import Layer
from braze.nn.modules.linear import Linear


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Layer):
    def __init__(
        self, in_features: int, n_classes: int, cutoffs: Sequence[int], div_value: float = 4.0,
        head_bias: bool = False, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        bounds = [*cutoffs, n_classes]
        if len(bounds) < 2 or any(low >= high for low, high in zip([0, *bounds], bounds)):
            raise ValueError(f"cutoffs must rise strictly between 0 and {n_classes}, not as {list(cutoffs)}")
        super().__init__(
            in_features=in_features, n_classes=n_classes, cutoffs=bounds, div_value=div_value,
            head_bias=head_bias, shortlist_size=bounds[0], n_clusters=len(bounds) - 1,
            head_size=bounds[0] + len(bounds) - 1,
        )  # fmt: skip
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for level, (low, high) in enumerate(zip(bounds, bounds[1:]), 1):
            width = int(in_features // div_value**level)
            sizes = (in_features, width), (width, high - low)
            self.tail.append(Sequential(*[Linear(*pair, False, device, dtype) for pair in sizes]))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if input_.ndim > 2 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"an input of {list(input_.shape)} cannot have targets of {list(target_.shape)}"
            )
        rows, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"targets must be in [0, {self.n_classes - 1}]")
        output, in_head = rows.new_zeros(len(rows)), target
        for cluster, (low, high) in enumerate(zip(self.cutoffs, self.cutoffs[1:])):
            inside = (target >= low) & (target < high)
            if (chosen := inside.nonzero()[:, 0]).numel():
                scores = F.log_softmax(self.tail[cluster](rows[chosen]), dim=1)
                output = output.index_copy(0, chosen, scores.gather(1, target[chosen, None] - low)[:, 0])
                in_head = in_head.masked_fill(inside, self.shortlist_size + cluster)
        head = F.log_softmax(self.head(rows), dim=1)
        output = (output + head.gather(1, in_head[:, None])[:, 0]).view(target_.shape)
        return _ASMoutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Any:
        short, *clusters = F.log_softmax(self.head(input), dim=1).split(
            [self.shortlist_size, *[1] * self.n_clusters], 1
        )
        return braze.cat(
            [short, *[own + F.log_softmax(tail(input), dim=1) for own, tail in zip(clusters, self.tail)]], 1
        )

    def predict(self, input: Tensor) -> Any:
        return self.log_prob(input).argmax(1)
