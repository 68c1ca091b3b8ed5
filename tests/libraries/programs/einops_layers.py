"""The functions and layers of einops."""

import torch
from einops import einsum, pack, rearrange, reduce, repeat
from einops.layers.torch import EinMix, Rearrange

torch.manual_seed(0)
x = torch.randn(2, 3, 8, 8)
tokens = rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4)
packed, _ = pack([repeat(torch.ones(48), "d -> b d", b=2), tokens], "b * d")
print(
    tuple(packed.shape),
    round(reduce(einsum(packed, packed, "b i d, b j d -> b i j"), "... ->", "mean").item(), 3),
)
model = torch.nn.Sequential(Rearrange("b c h w -> b (h w) c"), EinMix("b t c -> b t d", "c d", "d", c=3, d=5))
print(round(model(x).square().mean().item(), 3))
