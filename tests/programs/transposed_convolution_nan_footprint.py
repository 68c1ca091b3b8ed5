"""A NaN reaches only the outputs of a strided transposed convolution that its kernel covers."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.randn(1, 8, 6, 6)
x[0, 0, 3, 3] = torch.nan
for kernel, stride in (3, 2), (4, 2), (2, 3), (5, 4), (3, 3):
    spoiled = F.conv_transpose2d(x, torch.randn(8, 4, kernel, kernel), stride=stride).isnan()[0].any(0)
    print(
        "kernel",
        kernel,
        "stride",
        stride,
        "NaN pixels",
        int(spoiled.sum()),
        "rows",
        spoiled.any(1).nonzero().flatten().tolist(),
    )
