"""`torchvision.ops` on braze's operators, against what torchvision writes in Python.

There is no recorded output, because the pinned torchvision's extension does not load beside PyTorch for CPUs.
"""

import pytest

from tests.test_programs import run, script

pytestmark = pytest.mark.libraries
SOURCE = """
    import pytest, torch
    from torchvision import ops
    from torchvision.models import detection
    from torchvision.ops.roi_align import _roi_align

    torch.manual_seed(0)
    boxes, scores, kept = 6 * torch.rand(30, 2, 2).cumsum(1).flatten(1), torch.rand(30), []
    overlaps = ops.box_iou(boxes, boxes).numpy() > 0.3
    for box in scores.argsort(descending=True).tolist():
        kept += [] if overlaps[box, kept].any() else [box]
    assert ops.nms(boxes, scores, 0.3).tolist() == kept and len(kept) < 30

    images = torch.randn(1, 2, 12, 12, requires_grad=True)
    rois = torch.nn.functional.pad(boxes, (1, 0))
    pooled = ops.roi_align(images, rois, 3, 1.0, 2, True), _roi_align(images, rois, 1.0, 3, 3, 2, True)
    torch.testing.assert_close(*pooled)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), images) for x in pooled))
    with torch.autocast("cpu"):
        assert ops.roi_align(images.bfloat16(), rois, 3).dtype is torch.bfloat16
        assert ops.nms(boxes, scores, 0.3).tolist() == kept
    with pytest.raises(NotImplementedError, match="torchvision::roi_pool"):
        ops.roi_pool(images, rois, 3)

    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    anchors = detection.rpn.AnchorGenerator(((8, 16),), ((1.0,),))
    model = detection.FasterRCNN(backbone, 3, 32, 32, rpn_anchor_generator=anchors)
    target = {"boxes": torch.tensor([[4.0, 4, 20, 20]]), "labels": torch.tensor([1])}
    model([torch.rand(3, 32, 32)], [target])["loss_classifier"].backward()
    assert backbone.weight.grad.abs().sum() > 0 and len(model.eval()([torch.rand(3, 32, 32)])[0]["boxes"])
"""


def test_torchvision_reaches_the_operators(tmp_path):
    result = run(tmp_path, script(tmp_path, SOURCE))
    assert result.returncode == 0, result.stderr
