"""The built-in ways to choose what to prune. An `amount` is a count if an int, and a share if a float."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn.utils.pruning_hooks import BasePruningMethod, other_dimensions


def _checked(amount: Any) -> Any:
    if not isinstance(amount, Real):
        raise TypeError(f"the amount to prune must be an int or a float, not {type(amount).__name__}")
    if amount < 0 or (not isinstance(amount, Integral) and float(amount) > 1):
        raise ValueError(f"the amount to prune must be a count from 0 or a share in [0, 1], not {amount}")
    return amount


def _count(amount: Any, available: int) -> int:
    count = int(amount) if isinstance(amount, Integral) else round(amount * available)
    if count > available:
        raise ValueError(f"cannot prune {count} of {available} units")
    return count


def _channel_count(amount: Any, scores: Tensor, dim: int) -> int:
    if scores.ndim < 2:
        raise ValueError(f"structured pruning needs two dimensions or more, not shape {list(scores.shape)}")
    return _count(amount, scores.size(dim))


def _copied(mask: Tensor) -> Any:
    return mask.clone(memory_format=braze.contiguous_format)


def _without_entries(mask: Tensor, positions: Tensor) -> Any:
    mask = _copied(mask)
    mask.view(-1).index_fill_(0, positions.to(mask.device), 0)
    return mask


def _with_channels(mask: Tensor, scores: Tensor, dim: int, kept: Tensor) -> Any:
    """Return `mask`, in the dtype of `scores`, with zeros in the channels where `kept` has them."""
    shape = [1] * scores.ndim
    shape[dim] = scores.shape[dim]
    return mask.to(scores.dtype) * kept.to(mask.device, scores.dtype).view(shape)


class Identity(BasePruningMethod):
    """Prune nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        return default_mask

    @classmethod
    def apply(cls, module: Any, name: str) -> Any:  # type: ignore[override]
        return super().apply(module, name)


class RandomUnstructured(BasePruningMethod):
    """Prune entries at random."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        if not (count := _count(self.amount, t.numel())):
            return _copied(default_mask)
        return _without_entries(default_mask, braze.rand_like(t).reshape(-1).topk(count).indices)

    @classmethod
    def apply(cls, module: Any, name: str, amount: float) -> Any:  # type: ignore[override]
        return super().apply(module, name, amount=amount)


class L1Unstructured(BasePruningMethod):
    """Prune the entries nearest to zero."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        if not (count := _count(self.amount, t.numel())):
            return _copied(default_mask)
        return _without_entries(default_mask, t.detach().abs().reshape(-1).topk(count, largest=False).indices)

    @classmethod
    def apply(  # type: ignore[override]
        cls, module: Any, name: str, amount: float, importance_scores: Tensor | None = None
    ) -> Any:
        return super().apply(module, name, amount=amount, importance_scores=importance_scores)


class RandomStructured(BasePruningMethod):
    """Prune whole channels along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = _checked(amount), dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        if not (count := _channel_count(self.amount, t, self.dim)):
            return default_mask
        # On the default device, wherever the tensor is, so that a seed picks PyTorch's channels.
        draws = braze.rand(t.shape[self.dim])
        return _with_channels(default_mask, t, self.dim, draws > draws.kthvalue(count).values)

    @classmethod
    def apply(cls, module: Any, name: str, amount: float, dim: int = -1) -> Any:  # type: ignore[override]
        return super().apply(module, name, amount=amount, dim=dim)


class LnStructured(BasePruningMethod):
    """Prune the channels along `dim` that have the smallest norms of order `n`."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        self.amount, self.n, self.dim = _checked(amount), n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        count = _channel_count(self.amount, t, self.dim)
        norms = braze.norm(t.detach(), p=self.n, dim=other_dimensions(t, self.dim))
        if not count:
            return default_mask
        kept = braze.zeros_like(norms).index_fill_(0, norms.topk(len(norms) - count).indices, 1)
        return _with_channels(default_mask, t, self.dim, kept)

    @classmethod
    def apply(  # type: ignore[override]
        cls, module: Any, name: str, amount: float, n: float | str, dim: int,
        importance_scores: Tensor | None = None,
    ) -> Any:  # fmt: skip
        return super().apply(module, name, amount=amount, n=n, dim=dim, importance_scores=importance_scores)


class CustomFromMask(BasePruningMethod):
    """Prune where a given mask is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Any:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(
                f"a mask of shape {list(self.mask.shape)} does not fit {list(default_mask.shape)}"
            )
        return default_mask * self.mask.to(default_mask.dtype)

    @classmethod
    def apply(cls, module: Any, name: str, mask: Tensor) -> Any:  # type: ignore[override]
        return super().apply(module, name, mask=mask)
