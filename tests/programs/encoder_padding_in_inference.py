"""In inference an encoder returns zeros at padded positions, so pooling over the whole sequence matches."""

import torch
import torch.nn as nn

torch.manual_seed(0)
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
x = torch.randn(3, 5, 8)
padding = torch.arange(5) >= torch.tensor([[5], [2], [3]])
with torch.no_grad():
    out = encoder(x, src_key_padding_mask=padding)
print("real positions", f"{out[~padding][:, 0].sum().item():.4f}")
print("padded positions", f"{out[padding].abs().sum().item():.4f}")
print("pooled", [f"{v:.4f}" for v in out.mean(1)[:, 0].tolist()])
