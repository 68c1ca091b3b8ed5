"""Each kind of kernel and routine once, on sizes that fill no vector."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
a, b, image = torch.randn(37, 75), torch.randn(75, 53), torch.randn(2, 9, 13, 15, requires_grad=True)
convolved = F.conv2d(F.conv2d(image, torch.randn(9, 1, 5, 5), groups=9), torch.randn(4, 9, 3, 3), stride=2)
results = {
    "product": a @ b,
    "narrow product": (a.bfloat16() @ b.bfloat16()).float() / 100,
    "row": b.T @ b[:, 0],
    "convolution": convolved,
    "its gradient": torch.autograd.grad(convolved.sum(), image)[0],
    "attention": F.scaled_dot_product_attention(*torch.randn(3, 2, 2, 67, 12), is_causal=True),
    "softmax and scan": a.half().float().softmax(1).cumsum(1),
    "sorted": a.sort().values.diff(),
    "solved": torch.linalg.solve(a[:5, :5], a[:5, 5:7]),
    "spectra": torch.fft.fft2(a).abs() + torch.fft.rfft(a, 148).angle().cos(),
    "scattered": torch.zeros(5, 75).index_add(0, torch.arange(37) % 5, a.erf()),
}
for name, result in results.items():
    print(name, tuple(result.shape), f"{result.abs().mean():.3f} {result.flatten()[-1]:.3f}")
