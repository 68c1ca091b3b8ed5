"""ConvNeXt: a 7x7 depthwise convolution and a small MLP in each block."""

from collections.abc import Sequence

from braze import Tensor, nn

F = nn.functional


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.depthwise(x).permute(0, 2, 3, 1))
        return x + self.contract(F.gelu(self.expand(y))).permute(0, 3, 1, 2)


def convnext(widths: Sequence[int], depths: Sequence[int], classes: int = 1000) -> nn.Module:
    layers = [nn.Conv2d(3, widths[0], 4, stride=4), ChannelNorm(widths[0])]
    for previous, width, depth in zip((None, *widths), widths, depths):
        if previous:
            layers += [ChannelNorm(previous), nn.Conv2d(previous, width, 2, stride=2)]
        layers += [Block(width) for _ in range(depth)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(widths[-1]), nn.Linear(widths[-1], classes)
    return nn.Sequential(*layers, *head)
