"""torchvision's `nms` and `roi_align`, which its compiled extension would supply, as braze's operators."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import braze
from braze import ir
from braze.core.recording.composite import composite
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes
from braze.library.dispatch import Definition
from braze.library.registration import Library, overload_of

# Boxes are settled this many at a time, which bounds the table of their overlaps.
BLOCK = 1024
SWEEPS_PER_READ = 4
# The extension's other operators. They exist because torchvision gives them rules when it is imported.
REFUSED = """
    box_iou_rotated deform_conv2d ps_roi_align ps_roi_pool qnms qroi_align roi_pool
    _deform_conv2d_backward _ps_roi_align_backward _ps_roi_pool_backward _roi_pool_backward"""


@composite
def _overlaps(first: Value, second: Value, threshold: float) -> Value:
    """Say, for each pair of boxes, whether their intersection over their union passes the threshold."""
    a, b = (
        [boxes.narrow(1, side, 1).reshape(shape) for side in range(4)]
        for boxes, shape in ((first, (first.shape[0], 1)), (second, (1, second.shape[0])))
    )
    width, height = (ir.maximum(ir.minimum(a[i + 2], b[i + 2]) - ir.maximum(a[i], b[i]), 0) for i in (0, 1))
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return (width * height / (areas - width * height)).to(dtypes.float64) > threshold


@composite
def _sweep(overlaps: Value, candidates: Value, kept: Value) -> Value:
    """Keep the candidates that no earlier kept box overlaps. The greedy choice is this one's fixed point."""
    earlier = ir.iota(overlaps.shape, 1) < ir.iota(overlaps.shape, 0)
    return candidates & ~ir.reduce("max", overlaps & earlier & kept, 1)


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    if dets.ndim != 2 or dets.shape[1] != 4 or scores.shape != dets.shape[:1]:
        raise RuntimeError(
            f"nms: expected boxes of shape [N, 4] and scores of shape [N], "
            f"but got {list(dets.shape)} and {list(scores.shape)}"
        )
    order = scores.detach().argsort(descending=True, stable=True)
    boxes = dets.detach().to(braze.promote_types(dets.dtype, braze.float32))
    chosen = order[:0]
    for start in range(0, len(order), BLOCK):
        block = order[start : start + BLOCK]
        own = boxes[block]
        kept = candidates = ~_overlaps(own, boxes[chosen], iou_threshold).any(1)
        overlaps, before = _overlaps(own, own, iou_threshold).realize(), None
        while before is None or not before.equal(kept):
            for _ in range(SWEEPS_PER_READ):
                before, kept = kept, _sweep(overlaps, candidates, kept)
        chosen = braze.cat([chosen, block[kept]])
    return chosen


def _taps(start: Value, length: Value, bins: int, most: ir.Index, ratio: int, size: ir.Index) -> list[Value]:
    """Return where bins read along one axis, and with what weights. Both are [box, bin, tap]."""
    shape = (start.shape[0], bins, most)
    step = length / bins
    count = ir.full_like(step, ratio) if ratio > 0 else ir.maximum(ir.ceil(step), 0)
    bin_, sample = (ir.iota(shape, dim).to(start.dtype) for dim in (1, 2))
    place = start + bin_ * step + (sample + 0.5) * step / ir.maximum(count, 1)
    used = (sample < count) & (place >= -1) & (place <= size)
    place = ir.where(used, ir.minimum(ir.maximum(place, 0), size - 1), 0)
    low = ir.floor(place)
    share = ir.where(used, 1 / ir.maximum(count, 1), 0)
    at = ir.concat([low, ir.minimum(low + 1, size - 1)], 2).to(dtypes.int64)
    return [at, ir.concat([(1 - (place - low)) * share, (place - low) * share], 2)]


@composite(name="roi_align")
def _aligned(
    input: Value, rois: Value, scale: float, bins: tuple[int, int], most: ir.Shape, ratio: int, aligned: bool
) -> Value:
    count, (images, channels, height, width) = rois.shape[0], input.shape
    image, *corners = (rois.widened().narrow(1, column, 1).reshape((count, 1, 1)) for column in range(5))
    image = ir.checked_index(image.to(dtypes.int64), images, RuntimeError, "roi_align: no image {value}")
    left, top, right, bottom = (corner * scale - (0.5 if aligned else 0) for corner in corners)
    tall, wide = (x if aligned else ir.maximum(x, 1) for x in (bottom - top, right - left))
    y, y_weight = (
        x.reshape((count, 1, bins[0], 1, 2 * most[0], 1))
        for x in _taps(top, tall, bins[0], most[0], ratio, height)
    )
    x, x_weight = (
        x.reshape((count, 1, 1, bins[1], 1, 2 * most[1]))
        for x in _taps(left, wide, bins[1], most[1], ratio, width)
    )
    channel = ir.iota((1, channels, 1, 1, 1, 1), 1)
    samples = ir.gather(input.widened(), [image.reshape((count, 1, 1, 1, 1, 1)), channel, y, x])
    weights = y_weight * x_weight
    return ir.where(ir.eq(weights, 0), 0, samples * weights).sum((4, 5)).to(input.dtype)


def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    if input.ndim != 4 or rois.ndim != 2 or rois.shape[1] != 5:
        raise RuntimeError(
            f"roi_align: expected an input of 4 dimensions and rois of shape [K, 5], "
            f"but got {list(input.shape)} and {list(rois.shape)}"
        )
    if input.dtype is not rois.dtype and not braze.is_autocast_enabled(input.device.type):
        raise RuntimeError(
            f"roi_align: input and rois must have one dtype, not {input.dtype} and {rois.dtype}"
        )
    rois, bins = rois.detach(), (pooled_height, pooled_width)
    most = [max(sampling_ratio, 1)] * 2
    if sampling_ratio <= 0 and len(rois) and not rois.is_meta:
        # Each box then has samples by its size, so the largest sets how many are laid out.
        wide, tall = ((rois[:, 3:].double() - rois[:, 1:3].double()) * spatial_scale).amax(0).tolist()
        most = [max(int(length / count * 1.001) + 1, 1) for length, count in zip((tall, wide), bins)]
    return _aligned(input, rois, spatial_scale, bins, most, sampling_ratio, aligned)  # type: ignore[no-any-return]


def _roi_align_backward(grad: Tensor, rois: Tensor, spatial_scale: float, *settings: Any) -> Tensor:
    rows, columns, *shape, ratio, aligned = settings
    # The operator is linear, so any images give its gradient. They are never computed.
    with braze.enable_grad():
        images = grad.new_zeros(shape).requires_grad_()
        pooled = roi_align(images, rois, spatial_scale, rows, columns, ratio, aligned)
    return braze.autograd.grad(pooled, images, grad)[0]  # type: ignore[no-any-return]


class _Refused(Definition):
    def __call__(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> NoReturn:
        raise NotImplementedError(
            f"braze does not provide {self.schema.name}. Of that extension it has only nms and roi_align"
        )


@functools.cache
def _define() -> None:
    library = Library("torchvision", "FRAGMENT")
    library.impl(library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"), nms)
    schema = (
        "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
        "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor"
    )
    library.impl(library.define(schema), roi_align)
    schema = (
        "_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
        "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
        "int sampling_ratio, bool aligned) -> Tensor"
    )
    library.impl(library.define(schema), _roi_align_backward)
    # What an extension says that was not built against CUDA.
    library.impl(library.define("_cuda_version() -> int"), lambda: -1)
    for name in REFUSED.split():
        operator = overload_of(f"{library.ns}::{library.define(f'{name}(Tensor input) -> Tensor')}")
        operator.definition = _Refused(operator._schema)


def supply(name: str) -> None:
    _define()
