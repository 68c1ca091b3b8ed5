"""A U-Net with group norm and bilinear upsampling, which gives each pixel a class."""

from collections.abc import Sequence
from itertools import pairwise

import braze as torch
from braze import Tensor, nn

F = nn.functional
GROUPS = 8


def stage(inputs: int, width: int) -> nn.Module:
    layers = []
    for channels in (inputs, width):
        layers += [
            nn.Conv2d(channels, width, 3, padding=1, bias=False),
            nn.GroupNorm(GROUPS, width),
            nn.SiLU(),
        ]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.first = stage(3, widths[0])
        self.down = nn.ModuleList(stage(narrow, wide) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(stage(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        x, skipped = self.first(images), []
        for layers in self.down:
            skipped.append(x)
            x = layers(F.max_pool2d(x, 2))
        for layers in self.up:
            x = layers(torch.cat([F.interpolate(x, scale_factor=2, mode="bilinear"), skipped.pop()], dim=1))
        return self.head(x)
