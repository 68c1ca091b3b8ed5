"""Attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import braze
from braze import ir
from braze.core.recording import result_strides
from braze.core.recording.composite import composite, definition_of
from braze.core.recording.saving import Saves
from braze.core.tensor.layout import Layout
from braze.core.tensor.tensors import Tensor
from braze.ir import Operand, Value, dtypes
from braze.nn.functional.activation import softmax
from braze.nn.functional.common import floating, same_dtype
from braze.nn.functional.dropouts import dropout
from braze.nn.functional.rearranging import pad


def _softmax(scores: Value, empty_rows_are_zero: bool) -> Value:
    peak = scores.amax(-1, True)
    empty = ir.eq(peak, -math.inf)
    powers = ir.exp(scores - (ir.where(empty, 0, peak) if empty_rows_are_zero else peak))
    weights = powers * (1 / ir.where(empty, 1, powers.sum(-1, True)))
    return ir.with_gradient(
        weights, [scores], lambda grad, out, _: [out * (grad - (grad * out).sum(-1, True))]
    )


def _shared_heads(x: Value, heads: ir.Index) -> Value:
    *lead, own, length, width = x.shape
    if heads % own != 0:
        raise RuntimeError(f"the {own} key and value heads must divide the {heads} query heads")
    repeated = x.unsqueeze(-3).expand((*lead, own, heads // own, length, width))
    return repeated.reshape((*lead, heads, length, width))


def _attention_saves(layouts: Sequence[Layout], position: int) -> Saves:
    if len(layouts[0].shape) == 4:  # PyTorch's fused kernel.
        return Saves.UNSTATED
    return Saves.VIEWS if position == 2 else Saves.COPIES


@composite(name="scaled_dot_product_attention", autocast="low", saves=_attention_saves)
def _attention(
    query: Value, key: Value, value: Value, mask: Value | None, kept: Value | None, boost: Operand | None,
    causal: bool, scale: Operand | None, grouped: bool, with_weights: bool,
) -> Any:  # fmt: skip
    """`kept` is dropout's mask over the weights, and `boost` the factor for those that stay."""
    same_dtype(query, key, value)
    floating(query)
    if min(query.ndim, key.ndim, value.ndim) < (3 if grouped else 2):
        raise RuntimeError(
            f"too few dimensions in query {query.shape}, key {key.shape} or value {value.shape}"
        )
    if grouped:
        key, value = _shared_heads(key, query.shape[-3]), _shared_heads(value, query.shape[-3])
    products = ir.matmul(query, key.mT, rounded=False, recomputed=True)
    width = 1 if query.shape[-1] == 0 else query.shape[-1]
    scores = products * (1 / ir.sqrt(width) if scale is None else scale)
    if causal:
        row, column = ir.coordinates(scores.shape[-2:])
        scores = ir.where(column <= row, scores, -math.inf)
    if mask is not None and mask.dtype is dtypes.bool_:
        scores = ir.where(mask.expand(scores.shape), scores, -math.inf)
    elif mask is not None:
        if mask.dtype not in (query.dtype, dtypes.float32):
            raise RuntimeError(
                f"attn_mask must be bool, float32 or the query's {query.dtype}, not {mask.dtype}"
            )
        scores = scores + mask.expand(scores.shape)
    weights = _softmax(scores, not with_weights)
    if kept is not None and boost is not None:
        weights = weights * (kept.to(weights.dtype) * boost)
    weights = weights.to(value.dtype)
    return (weights @ value, weights) if with_weights else weights @ value


_attention_like_query = composite(
    definition_of(_attention),
    name="scaled_dot_product_attention",
    keeps_layout=result_strides.like_first,
    autocast="low",
    saves=_attention_saves,
)


def _is_flash(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool) -> bool:
    """Whether PyTorch's result would have the query's strides, on which a later `view` may count."""
    shared = 1 if grouped else 2
    return bool(
        query.ndim == 4
        and key.shape == value.shape
        and query.shape[:shared] == key.shape[:shared]
        and query.stride(3) == 1
        and (mask is None or (mask.ndim != 3 and not mask.requires_grad))
    )


def _dropout_mask(query: Tensor, key: Tensor, p: float, grouped: bool) -> tuple[Any, float | None]:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    if p == 0:
        return None, None
    batch = ir.broadcast_shapes(query.shape[:-2], (*key.shape[:-3], 1) if grouped else key.shape[:-2])
    kept = query.new_empty((*batch, query.shape[-2], key.shape[-2]), dtype=dtypes.bool_)
    return (kept.zero_(), 0.0) if p == 1 else (kept.bernoulli_(1 - p), 1 / (1 - p))


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """Average the values by the softmax of each query's scaled products with the keys."""
    kept, boost = _dropout_mask(query, key, dropout_p, enable_gqa)
    attend = (
        _attention_like_query
        if kept is None and _is_flash(query, key, value, attn_mask, enable_gqa)
        else _attention
    )
    return attend(query, key, value, attn_mask, kept, boost, is_causal, scale, enable_gqa, False)


@composite(name="attention_mask")
def _merged_masks(by_pair: Value | None, by_key: Value | None, shape: ir.Shape, dtype: dtypes.dtype) -> Value:
    """Return what to add to scores of `shape`. In these masks, True forbids."""

    def additive(mask: Value) -> Value:
        if mask.dtype is not dtypes.bool_ and not mask.dtype.is_floating_point:
            raise AssertionError(f"only bool and floating point masks are supported, not {mask.dtype}")
        return (ir.where(mask, -math.inf, 0.0) if mask.dtype is dtypes.bool_ else mask).to(dtype)

    batch, heads, queries, keys = shape
    parts = []
    if by_pair is not None:
        if by_pair.shape not in ((queries, keys), (batch * heads, queries, keys)):
            raise RuntimeError(
                f"attn_mask has shape {by_pair.shape}, but should be ([{batch * heads},] {queries}, {keys})"
            )
        parts.append(additive(by_pair if by_pair.ndim == 2 else by_pair.reshape(shape)))
    if by_key is not None:
        if by_key.shape != (batch, keys):
            raise AssertionError(f"key_padding_mask has shape {by_key.shape}, but should be {(batch, keys)}")
        parts.append(additive(by_key).reshape((batch, 1, 1, keys)))
    return parts[0] if len(parts) == 1 else parts[0] + parts[1]


def _attend_heads(q: Any, k: Any, v: Any, mask: Any, p: float, causal: bool, with_weights: bool) -> Any:
    """Attend in one step, unless a program has replaced a function that PyTorch calls on the way."""
    F = braze.nn.functional
    if not with_weights and F.scaled_dot_product_attention is not scaled_dot_product_attention:
        return F.scaled_dot_product_attention(q, k, v, mask, p, causal)
    if with_weights and (F.softmax is not softmax or F.dropout is not dropout):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        weights = F.softmax((scores if mask is None else scores + mask).flatten(0, 1), dim=-1)
        weights = (F.dropout(weights, p=p) if p else weights).view(scores.shape)
        return weights @ v, weights
    kept, boost = _dropout_mask(q, k, p, False)
    return _attention(q, k, v, mask, kept, boost, causal, None, False, with_weights)


def multi_head_attention_forward(
    query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Any,
    in_proj_bias: Any, bias_k: Any, bias_v: Any, add_zero_attn: bool, dropout_p: float,
    out_proj_weight: Tensor, out_proj_bias: Any, training: bool = True, key_padding_mask: Any = None,
    need_weights: bool = True, attn_mask: Any = None, use_separate_proj_weight: bool = False,
    q_proj_weight: Any = None, k_proj_weight: Any = None, v_proj_weight: Any = None, static_k: Any = None,
    static_v: Any = None, average_attn_weights: bool = True, is_causal: bool = False, *,
    batch_first: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    """Project queries, keys and values, attend in each head, and project the result."""
    if static_k is not None or static_v is not None:
        raise NotImplementedError("multi_head_attention_forward: static_k and static_v are not supported")
    width, batched = embed_dim_to_check, query.ndim == 3
    if (
        query.ndim not in (2, 3)
        or key.ndim != query.ndim
        or key.shape[:-1] != value.shape[:-1]
        or query.shape[-1] != width
    ):
        raise AssertionError(
            f"query {query.shape}, key {key.shape} and value {value.shape} do not fit width {width}"
        )
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal is a hint about attn_mask, so attn_mask must be given too")
    linear = braze.nn.functional.linear  # Looked up now, since programs replace it.
    if query is key and key is value and not use_separate_proj_weight:
        projected = linear(query, in_proj_weight, in_proj_bias).chunk(3, -1)
    else:
        weights = (
            (q_proj_weight, k_proj_weight, v_proj_weight)
            if use_separate_proj_weight
            else in_proj_weight.chunk(3)
        )
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        projected = tuple(map(linear, (query, key, value), weights, biases))
    order = (0, 2, 1, 3) if batch_first and batched else (1, 2, 0, 3)
    q, k, v = (
        x.view(x.shape[0], x.shape[1] if batched else 1, num_heads, width // num_heads).permute(order)
        for x in projected
    )
    if k.shape[0] != q.shape[0]:
        raise RuntimeError(f"query {query.shape} and key {key.shape} differ in batch size")
    causal = is_causal and key_padding_mask is None and not need_weights
    mask, keys = None, k.shape[2]
    if not causal and (attn_mask is not None or key_padding_mask is not None):
        by_key = key_padding_mask if batched or key_padding_mask is None else key_padding_mask.unsqueeze(0)
        mask = _merged_masks(attn_mask, by_key, (*q.shape[:3], keys), q.dtype)
    if bias_k is not None:
        k, v = (
            braze.cat([x, extra.view(1, num_heads, 1, -1).expand(len(x), -1, -1, -1)], 2)
            for x, extra in ((k, bias_k), (v, bias_v))
        )
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if mask is not None and k.shape[2] != keys:
        mask = pad(mask, (0, k.shape[2] - keys))
    result = _attend_heads(q, k, v, mask, dropout_p if training else 0.0, causal, need_weights)
    heads, attended = result if need_weights else (result, None)
    # The result lies time-major in memory, as PyTorch's does, which decides the mask of a following dropout.
    output = linear(heads.permute(2, 0, 1, 3).flatten(2), out_proj_weight, out_proj_bias)
    if attended is not None:
        attended = attended.mean(1) if average_attn_weights else attended
        attended = attended if batched else attended.squeeze(0)
    return output.squeeze(1) if not batched else output.transpose(0, 1) if batch_first else output, attended
