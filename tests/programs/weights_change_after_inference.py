"""After any way of changing a weight, the next inference uses the new values."""

import io

import numpy as np
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(96, 128), nn.Tanh(), nn.Linear(128, 96)).eval()
x = torch.randn(5, 96)
first = net[0]


def show(label):
    with torch.no_grad():
        print(label, [f"{net(x).abs().mean().item():.4f}" for _ in range(3)])


show("start")
saved = io.BytesIO()
torch.save(net.state_dict(), saved)
first.weight.data.mul_(0.5)
show("through data")
first.weight.data[3:70] = 0.01
show("rows through data")
first.weight.data = torch.randn(128, 96) * 0.05
show("rebound data")
net.state_dict()["2.weight"].t()[::2].neg_().add_(0.02)
show("through the state dict")
window = first.weight.detach().numpy()
show("exported")
window *= 3
show("through an array")
window[:64] = 0.03
del window
show("array dropped")
np.from_dlpack(net[2].weight.detach())[:48] *= 2
show("through dlpack")
saved.seek(0)
net.load_state_dict(torch.load(saved))
show("loaded")
host = np.full((128, 96), 0.01, dtype=np.float32)
net.load_state_dict({"0.weight": torch.from_numpy(host)}, strict=False, assign=True)
show("assigned")
host[::3] = -0.04
show("assigned array edited")
nn.utils.vector_to_parameters(
    torch.linspace(-0.1, 0.1, sum(p.numel() for p in net.parameters())).cos() - 0.99, net.parameters()
)
show("from a vector")
nn.init.orthogonal_(net[2].weight)
show("initialised again")
net.double().float()
net[2].weight.untyped_storage().fill_(0)
show("storage cleared")
