"""Grouped, dilated, strided and transposed convolutions train alike in either memory format."""

import torch
import torch.nn as nn

makers = {
    "depthwise": lambda: nn.Conv2d(6, 12, 3, padding=2, dilation=2, groups=6),
    "grouped circular": lambda: nn.Conv2d(
        6, 9, (2, 5), stride=(2, 1), padding=(1, 2), groups=3, padding_mode="circular"
    ),
    "same even": lambda: nn.Conv2d(6, 5, 4, padding="same", dilation=(1, 3)),
    "transposed": lambda: nn.ConvTranspose2d(
        6, 4, 3, stride=(3, 2), padding=2, output_padding=(2, 1), dilation=2, groups=2
    ),
}
for name, make in makers.items():
    for layout in torch.contiguous_format, torch.channels_last:
        torch.manual_seed(0)
        conv = make()
        net = nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.Tanh()).to(memory_format=layout)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.5, momentum=0.9)
        x = torch.randn(3, 6, 11, 13).contiguous(memory_format=layout)
        for _ in range(2):
            optimizer.zero_grad()
            out = net(x)
            (out - 0.3).abs().pow(3).mean().backward()
            optimizer.step()
        print(
            name,
            out.stride(),
            conv.weight.is_contiguous(memory_format=layout),
            f"{out.std().item():.4f} {conv.weight.grad.norm().item():.4f} {net[1].running_var.mean().item():.4f}",
        )
