"""Products, convolutions and reductions stay right at odd sizes just past powers of two."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)


def show(label, t):
    flat = t.flatten().double()
    print(
        label,
        tuple(t.shape),
        f"{flat.abs().mean().item():.4f} {flat[-1].item():.3f} {flat[len(flat) // 2].item():.3f}",
    )


for rows, depth, columns in (1, 65537, 3), (65537, 3, 2), (3, 2, 65539), (257, 1031, 129):
    show("product", torch.randn(rows, depth) @ torch.randn(depth, columns) / depth**0.5)
signal, taps = torch.randn(1, 2, 70001, requires_grad=True), torch.randn(3, 2, 7, requires_grad=True)
response = F.conv1d(signal, taps, stride=3, dilation=2, padding=5)
response.square().mean().backward()
show("long signal", response), show("its taps", taps.grad), show("its input", signal.grad * 1e4)
show("many channels", F.conv1d(torch.randn(1, 2, 3), torch.randn(65541, 2, 2)))
wide = torch.randn(3, 131101)
show("softmax", wide.log_softmax(1)), show("scan", wide.cumsum(1) / 100), show("argmax", wide.argmax(1))
show("norm", F.layer_norm(wide.T, (3,)))
show(
    "attention",
    F.scaled_dot_product_attention(
        torch.randn(1, 3, 129, 33), torch.randn(1, 3, 4099, 33), torch.randn(1, 3, 4099, 5)
    )
    * 10,
)
