"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from braze.nn import functional as F
from braze.nn import init
from braze.nn.modules.layer import Layer
from braze.nn.modules.linear import NonDynamicallyQuantizableLinear
from braze.tensors import Tensor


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
        self._allocate("in_proj_weight", (3 * embed_dim, embed_dim), device, dtype, packed)
        for name, width in zip("qkv", (embed_dim, self.kdim, self.vdim)):
            self._allocate(f"{name}_proj_weight", (embed_dim, width), device, dtype, not packed)
        self._allocate("in_proj_bias", (3 * embed_dim,), device, dtype, bias)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        for name in "bias_k", "bias_v":
            self._allocate(name, (1, 1, embed_dim), device, dtype, add_bias_kv)
        self._reset_parameters()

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
        return F.multi_head_attention_forward(
            query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias,
            self.bias_k, self.bias_v, self.add_zero_attn, self.dropout, self.out_proj.weight,
            self.out_proj.bias, self.training, key_padding_mask, need_weights, attn_mask,
            not self._qkv_same_embed_dim, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight, None,
            None, average_attn_weights, is_causal, batch_first=self.batch_first,
        )  # fmt: skip
