"""Captum attributes a small network's output to its input in six ways."""

import torch
from captum import attr
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)).eval()
x = torch.randn(2, 1, 8, 8, requires_grad=True)
for method in (
    attr.IntegratedGradients(model),
    attr.DeepLift(model),
    attr.GuidedBackprop(model),
    attr.LayerGradCam(model, model[0]),
    attr.LayerConductance(model, model[1]),
    attr.FeatureAblation(model),
):
    print(type(method).__name__, round(method.attribute(x, target=1).abs().sum().item(), 3))
