"""Convolving zeros and ones counts exactly, so a partial convolution finds its holes."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
for channels in 8, 64:
    valid = torch.ones(1, channels, 32, 32)
    valid[:, :, 6:21, 9:24] = 0
    image, weight = torch.randn(1, channels, 32, 32), torch.randn(channels, channels, 3, 3) / channels
    for layer in range(3):
        count = F.conv2d(valid, torch.ones(channels, channels, 3, 3), padding=1)
        hole = count == 0
        image = F.conv2d(image * valid, weight, padding=1) * (9 * channels / count.masked_fill(hole, 1.0))
        image, valid = image.masked_fill(hole, 0.0), (~hole).float()
        print(
            channels,
            "layer",
            layer,
            "holes",
            int(hole[0, 0].sum()),
            "negative counts",
            int((count < 0).sum()),
            f"largest {image.abs().max().item():.3f}",
        )
