"""Embedding tables."""

from __future__ import annotations

from typing import Any, Self

from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.functional.embeddings import padding_row
from braze.nn.modules.layer import Layer
from braze.nn.modules.members import member
from braze.nn.parameter import Parameter


class _Table(Layer):
    def __init__(
        self, rows: int, width: int, weight: Tensor | None, padding_idx: int | None, device: Any, dtype: Any,
        **settings: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            num_embeddings=rows, embedding_dim=width, padding_idx=padding_row(padding_idx, rows), **settings
        )
        if weight is None:
            self._allocate("weight", (rows, width), device, dtype)
            self.reset_parameters()
        elif weight.shape != (rows, width):
            raise AssertionError(f"the weight's shape {list(weight.shape)} is not {[rows, width]}")
        else:
            self.weight = Parameter(weight, weight.dtype.is_inexact)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with no_grad():
                self.weight[self.padding_idx].fill_(0)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *arguments: Any, **options: Any
    ) -> Self:
        if embeddings.ndim != 2:
            raise AssertionError(f"expected a table of 2 dimensions, not shape {list(embeddings.shape)}")
        constructor: Any = cls
        table: Self = constructor(*embeddings.shape, *arguments, _weight=embeddings, **options)
        return table.requires_grad_(not freeze)

    def _changed(self, **defaults: Any) -> str:
        return "".join(
            f", {name}={x!r}" for name, usual in defaults.items() if (x := getattr(self, name)) != usual
        )


class Embedding(_Table):
    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None,
        max_norm: float | None = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False,
        sparse: bool = False, _weight: Tensor | None = None, _freeze: bool = False, device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            num_embeddings, embedding_dim, _weight, padding_idx, device, dtype, max_norm=max_norm,
            norm_type=norm_type, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse,
        )  # fmt: skip
        if _freeze:
            self.requires_grad_(False)

    def forward(self, input: Tensor) -> Any:
        return F.embedding(
            input,
            member(self, "weight", "_parameters"),
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )

    def extra_repr(self) -> str:
        rest = self._changed(
            padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False
        )
        return f"{self.num_embeddings}, {self.embedding_dim}{rest}"


class EmbeddingBag(_Table):
    def __init__(
        self, num_embeddings: int, embedding_dim: int, max_norm: float | None = None, norm_type: float = 2.0,
        scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False,
        _weight: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            num_embeddings, embedding_dim, _weight, padding_idx, device, dtype, max_norm=max_norm,
            norm_type=norm_type, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse, mode=mode,
            include_last_offset=include_last_offset,
        )  # fmt: skip

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Any:
        return F.embedding_bag(
            input, self.weight, offsets, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode,
            self.sparse, per_sample_weights, self.include_last_offset, self.padding_idx,
        )  # fmt: skip

    def extra_repr(self) -> str:
        rest = self._changed(
            max_norm=None, norm_type=2, scale_grad_by_freq=False, mode=None, padding_idx=None
        )
        return f"{self.num_embeddings}, {self.embedding_dim}{rest}"
