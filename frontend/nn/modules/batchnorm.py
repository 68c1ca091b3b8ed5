"""Batch normalisation, and the running statistics that instance normalisation shares."""

from __future__ import annotations

import functools
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn.functional.normalization import batch_norm
from braze.nn.modules.lazy import LazyModuleMixin
from braze.nn.modules.members import member, weight_and_bias
from braze.nn.modules.module import Module
from braze.nn.modules.normalization import _AffineNorm
from braze.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy


class _NormBase(_AffineNorm):
    _version = 2
    _ranks: tuple[int, ...]
    _shown = (
        "{num_features}, eps={eps}, momentum={momentum}, affine={affine}, bias={has_bias}, "
        "track_running_stats={track_running_stats}"
    )

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        tracks = track_running_stats
        super().__init__(
            num_features=num_features, eps=eps, momentum=momentum, affine=affine, track_running_stats=tracks
        )
        self._allocate_affine((num_features,), affine, bias, device, dtype)
        for name in "running_mean", "running_var":
            self.register_buffer(
                name, braze.empty(num_features, device=device, dtype=dtype) if tracks else None
            )
        self.register_buffer(
            "num_batches_tracked", braze.zeros((), device=device, dtype=braze.int64) if tracks else None
        )
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            expected = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{self._get_name()}: expected {expected} input (got {input.ndim}D input)")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        # Checkpoints from before the counter existed, or with no metadata, may lack it.
        if self.track_running_stats and local_metadata.get("version", 1) < 2:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Any:
        self._check_input_dim(input)
        mean, variance = member(self, "running_mean", "_buffers"), member(self, "running_var", "_buffers")
        momentum = self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and (count := member(self, "num_batches_tracked", "_buffers")) is not None:
            count.add_(1)
            if momentum is None:
                momentum = 1 / count.double()
                # Reading the count would end the graph here, but a replacement expects a number.
                momentum = momentum if F.batch_norm is batch_norm else momentum.item()
        training = self.training or mean is None
        momentum = 0.0 if momentum is None else momentum
        weight, bias = weight_and_bias(self)
        return self._normalizer()(input, mean, variance, weight, bias, training, momentum, self.eps)

    def _normalizer(self) -> Any:
        return F.batch_norm


class _LazyNormBase(LazyModuleMixin, _NormBase):
    def __init__(
        self, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        for name, tensor in self._persistent_tensors().items():
            if tensor.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor) -> None:
        unbatched = not isinstance(self, _BatchNorm) and input.ndim == self._ranks[0]
        self.num_features = input.shape[0 if unbatched else 1]
        if self.has_uninitialized_params():
            for tensor in filter(is_lazy, self._persistent_tensors().values()):
                tensor.materialize((self.num_features,))
            self.reset_parameters()


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    cls_to_become = BatchNorm1d


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    cls_to_become = BatchNorm2d


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    cls_to_become = BatchNorm3d


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation that trains on the statistics of all ranks of a process group."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: Any = None, device: Any = None, dtype: Any = None,
        *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input (got {input.ndim}D input)")
        if input.shape[1] == 0:
            raise ValueError("SyncBatchNorm number of input channels should be non-zero")

    def _normalizer(self) -> Any:
        ranks = braze.distributed
        if not (self.training and ranks.is_initialized() and ranks.get_world_size(self.process_group) > 1):
            return F.batch_norm
        from braze.nn.functional.synchronized import batch_norm_over_ranks

        return functools.partial(batch_norm_over_ranks, self.process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Any:
        """Replace every batch normalisation in a module by one of these, on the same tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            result = SyncBatchNorm(module.num_features, *settings, process_group).train(module.training)
            for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked", "qconfig":
                if hasattr(module, name):
                    setattr(result, name, getattr(module, name))
        for name, child in module.named_children():
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result
