"""`ops.torchvision`, against the definitions written out as loops."""

import itertools
import math

import numpy as np
import pytest
import torch

import braze
from braze.library import vision


def greedy(boxes, scores, threshold):
    kept = []
    for index in np.argsort(-scores, kind="stable"):
        own, others = boxes[index], boxes[kept]
        shared = (np.minimum(own[2:], others[:, 2:]) - np.maximum(own[:2], others[:, :2])).clip(0).prod(1)
        areas = (own[2:] - own[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
        if not (shared / (areas - shared) > threshold).any():
            kept.append(int(index))
    return kept


@pytest.mark.parametrize("count", [0, 1, 150])
def test_nms(count, monkeypatch):
    monkeypatch.setattr(vision, "BLOCK", 64)
    random = np.random.default_rng(count)
    corners = random.uniform(0, 30, (count, 2))
    boxes, scores = (
        np.hstack([corners, corners + random.uniform(5, 15, (count, 2))]),
        random.integers(0, 40, count) / 40,
    )
    kept = braze.ops.torchvision.nms(braze.tensor(boxes), braze.tensor(scores), 0.3)
    assert kept.dtype is braze.int64 and kept.tolist() == greedy(boxes, scores, 0.3)


def test_nms_follows_a_chain_of_suppressions():
    boxes = braze.arange(21.0)[:, None] * braze.tensor([1, 0, 1, 0]) + braze.tensor([0, 0, 2, 1])
    assert braze.ops.torchvision.nms(boxes, -braze.arange(21.0), 0.2).tolist() == [*range(0, 21, 2)]


def weights(start, end, bins, ratio, aligned, size):
    """The matrix that takes one axis of an image to its bins."""
    step = (end - start if aligned else max(end - start, 1)) / bins
    count, matrix = ratio if ratio > 0 else math.ceil(step), torch.zeros(bins, size, dtype=torch.double)
    for row, sample in itertools.product(range(bins), range(count)):
        if -1 <= (place := start + (row + (sample + 0.5) / count) * step) <= size:
            matrix[row] += (
                1 - (torch.arange(size).double() - min(max(place, 0), size - 1)).abs()
            ).relu() / count
    return matrix


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True), (0, False)])
def test_roi_align(ratio, aligned):
    rois = [[0, 1.3, 2.1, 15.2, 11.9], [1, -6, -4, 30, 25], [1, 4, 4, 4, 4.5]]
    images = torch.randn(
        2, 3, 7, 9, dtype=torch.double, generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    wanted = []
    for image, *corners in rois:
        left, top, right, bottom = (corner * 0.5 - 0.5 * aligned for corner in corners)
        down, across = weights(top, bottom, 2, ratio, aligned, 7), weights(left, right, 3, ratio, aligned, 9)
        wanted.append(down @ images[image] @ across.T)
    torch.stack(wanted).sin().sum().backward()
    own, boxes = (
        braze.tensor(images.tolist(), dtype=braze.double, requires_grad=True),
        braze.tensor(rois, dtype=braze.double),
    )
    result = braze.ops.torchvision.roi_align(own, boxes, 0.5, 2, 3, ratio, aligned)
    result.sin().sum().backward()
    np.testing.assert_allclose(result.detach(), torch.stack(wanted).detach(), atol=1e-12)
    np.testing.assert_allclose(own.grad, images.grad, atol=1e-12)
    assert braze.ops.torchvision.roi_align(own, boxes[:0], 0.5, 2, 3, ratio, aligned).shape == (0, 3, 2, 3)
    gradient = braze.ops.torchvision._roi_align_backward(
        result.detach().cos(), boxes, 0.5, 2, 3, *own.shape, ratio, aligned
    )
    np.testing.assert_allclose(gradient, images.grad, atol=1e-12)


def test_only_a_supplied_extension_loads(tmp_path):
    own, *others = (tmp_path / name for name in ("torchvision/_C.so", "torchvision/image.so", "other/_C.so"))
    for path in own, *others:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    braze.ops.load_library(own)
    for path in *others, own.with_suffix(".pyd"):
        with pytest.raises(OSError, match="cannot load"):
            braze.ops.load_library(path)
    with pytest.raises(NotImplementedError, match="does not provide torchvision::roi_pool"):
        braze.ops.torchvision.roi_pool(braze.ones(1, 1, 4, 4), braze.ones(1, 5), 1.0, 2, 2)
    assert not hasattr(braze.ops.torchvision, "anything_else")


@pytest.mark.parametrize("t", [torch, braze])
def test_excluding_the_autocast_key(t):
    x = t.ones(2, 2)
    with t.autocast("cpu"):
        with t._C._ExcludeDispatchKeyGuard(t._C.DispatchKeySet(t._C.DispatchKey.AutocastCPU)):
            assert (x @ x).dtype is t.float32
        assert (x @ x).dtype is t.bfloat16
