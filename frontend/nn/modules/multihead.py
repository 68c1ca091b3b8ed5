"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.functional.attention import multi_head_attention_forward
from braze.nn.modules.layer import Layer
from braze.nn.modules.linear import NonDynamicallyQuantizableLinear
from braze.nn.modules.members import member, weight_and_bias


def _additive(mask: Any, like: Tensor) -> Any:
    if mask is None or mask.dtype is not braze.bool:
        return mask
    return braze.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


class MultiheadAttention(Layer):
    __module__ = "braze.nn.modules.activation"  # Where checkpoints look for it.

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True,
        add_bias_kv: bool = False, add_zero_attn: bool = False, kdim: int | None = None,
        vdim: int | None = None, batch_first: bool = False, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"embed_dim and num_heads must be positive, not {embed_dim} and {num_heads}")
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim {embed_dim} must be divisible by num_heads {num_heads}")
        super().__init__(
            embed_dim=embed_dim, kdim=kdim or embed_dim, vdim=vdim or embed_dim, num_heads=num_heads,
            dropout=dropout, batch_first=batch_first, head_dim=embed_dim // num_heads,
            add_zero_attn=add_zero_attn,
        )  # fmt: skip
        self._qkv_same_embed_dim = packed = self.kdim == self.vdim == embed_dim
        shapes = {
            f"{x}_proj_weight": (embed_dim, n) for x, n in zip("qkv", (embed_dim, self.kdim, self.vdim))
        }
        whole = {"in_proj_weight": (3 * embed_dim, embed_dim)}
        for name, shape in (whole | shapes if packed else shapes | whole).items():
            self._allocate(name, shape, device, dtype, (name in whole) == packed)
        self._allocate("in_proj_bias", (3 * embed_dim,), device, dtype, bias)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        for name in "bias_k", "bias_v":
            if add_bias_kv:
                self._allocate(name, (1, 1, embed_dim), device, dtype)
            else:
                setattr(self, name, None)
        self._reset_parameters()

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        parameters = self._parameters
        if not self._qkv_same_embed_dim:
            first = [
                name for name in ("q_proj_weight", "k_proj_weight", "v_proj_weight") if name in parameters
            ]
            self._parameters = parameters = dict.fromkeys(first) | parameters
        for name in "bias_k", "bias_v":
            if name in parameters and parameters[name] is None:
                vars(self)[name] = parameters.pop(name)

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            if name.endswith("weight"):
                init.xavier_uniform_(parameter)
            elif name == "in_proj_bias":
                init.zeros_(parameter)
                init.zeros_(self.out_proj.bias)
            else:
                init.xavier_normal_(parameter)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:  # fmt: skip
        options: dict[str, Any] = {
            "training": self.training, "key_padding_mask": key_padding_mask, "need_weights": need_weights,
            "attn_mask": attn_mask, "average_attn_weights": average_attn_weights, "is_causal": is_causal,
        }  # fmt: skip
        if not self._qkv_same_embed_dim:
            options["use_separate_proj_weight"] = True
            options |= {f"{x}_proj_weight": getattr(self, f"{x}_proj_weight") for x in "qkv"}
        settings = (
            self.embed_dim, self.num_heads, member(self, "in_proj_weight", "_parameters"),
            member(self, "in_proj_bias", "_parameters"), self.bias_k, self.bias_v, self.add_zero_attn,
            self.dropout, *weight_and_bias(member(self, "out_proj")),
        )  # fmt: skip
        attend = F.multi_head_attention_forward
        if attend is multi_head_attention_forward:
            return attend(query, key, value, *settings, **options, batch_first=self.batch_first)
        # A replacement expects what PyTorch passes: masks to add, and time as the first dimension.
        options |= {name: _additive(options[name], query) for name in ("key_padding_mask", "attn_mask")}
        if not self.batch_first or query.ndim != 3:
            return attend(query, key, value, *settings, **options)
        turned = {id(x): x.transpose(0, 1) for x in (query, key, value)}
        output, weights = attend(turned[id(query)], turned[id(key)], turned[id(value)], *settings, **options)
        return output.transpose(0, 1), weights
