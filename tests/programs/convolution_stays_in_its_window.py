"""An output of a convolution depends only on its own window, whatever the batch size."""

import torch
import torch.nn as nn

torch.manual_seed(0)
conv = nn.Conv2d(32, 32, 3, padding=1, bias=False)
for batch in 1, 16:
    x = torch.randn(batch, 32, 16, 16)
    with torch.no_grad():
        clean = conv(x)
        for value in torch.nan, 1e9:
            spoiled = x.clone()
            spoiled[0, 0, 6, 6] = value
            changed = ~torch.isclose(conv(spoiled), clean, atol=1e-3)
            print(
                "batch", batch, value, "reaches rows", changed[0].any(0).any(1).nonzero().flatten().tolist()
            )
    x.requires_grad_()
    conv(x)[0, :, 6, 6].sum().backward()
    print(
        "batch", batch, "gradient reaches rows", (x.grad[0] != 0).any(0).any(1).nonzero().flatten().tolist()
    )
