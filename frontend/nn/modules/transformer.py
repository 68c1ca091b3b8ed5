"""The Transformer and its layers."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import braze
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.nn import functional as F
from braze.nn import init
from braze.nn.modules.activation import GELU, ReLU
from braze.nn.modules.container import ModuleList
from braze.nn.modules.dropout import Dropout
from braze.nn.modules.linear import Linear
from braze.nn.modules.members import member
from braze.nn.modules.module import Module
from braze.nn.modules.multihead import MultiheadAttention
from braze.nn.modules.normalization import LayerNorm

Mask = Tensor | None


def _get_clones(module: Module, count: int) -> ModuleList:
    return ModuleList([copy.deepcopy(module) for _ in range(count)])


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation should be 'relu' or 'gelu', not {activation!r}")
    return getattr(F, activation)


class _TransformerLayer(Module):
    """Residual blocks: one for each of `_attentions`, then a feed-forward one."""

    _attentions: tuple[str, ...]
    _last_dropout: str

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: Any = F.relu, layer_norm_eps: float = 1e-5, batch_first: bool = False,
        norm_first: bool = False, bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(
                name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm_first = norm_first
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            self.add_module(f"norm{block}", LayerNorm(d_model, layer_norm_eps, **shared))
        for block in blocks:
            self.add_module(f"dropout{block}", Dropout(dropout))
        self._set_activation(_get_activation_fn(activation) if isinstance(activation, str) else activation)

    def _set_activation(self, activation: Any) -> None:
        self.activation = activation

    def _residual(self, x: Tensor, norm: Module, block: Callable[..., Any], *arguments: Any) -> Any:
        return x + block(norm(x), *arguments) if self.norm_first else norm(x + block(x, *arguments))

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Any:
        attended, _ = member(self, "self_attn")(
            x,
            x,
            x,
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            need_weights=False,
            is_causal=is_causal,
        )
        return member(self, "dropout1")(attended)

    def _ff_block(self, x: Tensor) -> Any:
        hidden = member(self, "dropout")(self.activation(member(self, "linear1")(x)))
        return member(self, self._last_dropout)(member(self, "linear2")(hidden))


class TransformerEncoderLayer(_TransformerLayer):
    _attentions, _last_dropout = ("self_attn",), "dropout2"

    def _set_activation(self, activation: Any) -> None:
        super()._set_activation(activation)
        is_relu = activation is F.relu or isinstance(activation, ReLU)
        is_gelu = activation is F.gelu or isinstance(activation, GELU)
        self.activation_relu_or_gelu = 1 if is_relu else 2 if is_gelu else 0

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        self._set_activation(self.activation)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Any:
        x = self._residual(
            src, member(self, "norm1"), self._sa_block, src_mask, src_key_padding_mask, is_causal
        )
        return self._residual(x, member(self, "norm2"), self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    _attentions, _last_dropout = ("self_attn", "multihead_attn"), "dropout3"

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Any:
        attended, _ = member(self, "multihead_attn")(
            x,
            mem,
            mem,
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            need_weights=False,
            is_causal=is_causal,
        )
        return member(self, "dropout2")(attended)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None, tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:  # fmt: skip
        first, second, third = member(self, "norm1"), member(self, "norm2"), member(self, "norm3")
        x = self._residual(tgt, first, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._residual(
            x, second, self._mha_block, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._residual(x, third, self._ff_block)


def _is_standard(layer: Module) -> bool:
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first:
        return False
    attention = layer.self_attn
    return bool(
        attention.batch_first
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and layer.activation_relu_or_gelu
    )


class TransformerEncoder(Module):
    """PyTorch has a fast path that leaves zeros at padded positions. This does too, in the same cases."""

    use_nested_tensor = False
    mask_check = True

    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None,
        enable_nested_tensor: bool = True, mask_check: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(encoder_layer, num_layers), num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _is_standard(encoder_layer)

    def _drops_padding(self, src: Tensor) -> bool:
        first = self.layers[0]
        tracked = modes.grad_enabled and any(x.requires_grad for x in (src, *first.parameters()))
        return src.ndim == 3 and not (first.training or tracked or "cuda" in modes.autocast)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Any:
        padding = src_key_padding_mask if mask is None and self.use_nested_tensor else None
        padding = padding != 0 if padding is not None and self._drops_padding(src) else None
        for layer in self.layers:
            src = layer(
                src, src_mask=mask, is_causal=bool(is_causal), src_key_padding_mask=src_key_padding_mask
            )
        if padding is not None:
            if self.mask_check:
                # Only if all padding trails its sequence.
                padding = padding & (padding[:, :-1] <= padding[:, 1:]).all()
            src = src.masked_fill(padding.unsqueeze(-1), 0)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(decoder_layer, num_layers), num_layers, norm

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None, memory_is_causal: bool = False,
    ) -> Any:  # fmt: skip
        for layer in self.layers:
            tgt = layer(
                tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask, memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal), memory_is_causal=memory_is_causal,
            )  # fmt: skip
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    def __init__(
        self, d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6, num_decoder_layers: int = 6,
        dim_feedforward: int = 2048, dropout: float = 0.1, activation: Any = F.relu,
        custom_encoder: Any = None, custom_decoder: Any = None, layer_norm_eps: float = 1e-5,
        batch_first: bool = False, norm_first: bool = False, bias: bool = True, device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()

        def stack(kind: Any, layer: Any, count: int) -> Any:
            settings = (dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first)
            first = layer(d_model, nhead, *settings, bias, device, dtype)
            return kind(first, count, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))

        self.encoder = custom_encoder or stack(
            TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
        )
        self.decoder = custom_decoder or stack(
            TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
        )
        self._reset_parameters()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Mask = None, tgt_mask: Mask = None,
        memory_mask: Mask = None, src_key_padding_mask: Mask = None, tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None, src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None, memory_is_causal: bool = False,
    ) -> Any:  # fmt: skip
        if src.shape[-1] != self.d_model or tgt.shape[-1] != self.d_model:
            raise RuntimeError(f"src {src.shape} and tgt {tgt.shape} must both have {self.d_model} features")
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask, memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal, memory_is_causal=memory_is_causal,
        )  # fmt: skip

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Any:
        return braze.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)
