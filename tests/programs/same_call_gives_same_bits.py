"""The same call on the same data gives the same bits, whatever ran in between."""

import torch
import torch.nn as nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
cases = {
    "perceptron": (
        nn.Sequential(nn.Linear(300, 200), nn.GELU(), nn.LayerNorm(200), nn.Linear(200, 10)),
        (300,),
    ),
    "convolution": (
        nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        (32, 12, 12),
    ),
    "encoder": (nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (20, 32)),
}
for name, (net, shape) in cases.items():
    net.eval()
    x = torch.randn(6, *shape)
    with torch.no_grad():
        first = net(x).tolist()
        second = net(x).tolist()
        for batch in 40, 7, 3:
            net(torch.randn(batch, *shape)).tolist()
        print(name, "repeated", second == first, "after other batches", net(x).tolist() == first)
