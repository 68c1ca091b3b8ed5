"""Reshaping, adding and removing dimensions, transposing, joining and splitting."""

import torch

torch.manual_seed(7)

line = torch.arange(1.0, 8.0)
print((line.reshape(1, 7), torch.reshape(line, (7, 1)).shape))
a = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
print(a.reshape(2 * 2), a.view((4, 1)), a.T, sep="\n")

volume = torch.randn(10, 10, 3)
print(volume.reshape(30, 10).shape, volume.reshape(3, 10, 10).shape, volume.reshape(3, -1, 10).shape)
sheet = torch.rand(5, 3)
print(sheet.view(15).size(), sheet.view(-1, 5).size(), sheet.view_as(torch.empty(3, 5)).size())

t = torch.rand(size=(1, 3, 2))
print(t)
print(t.view([-1, 6]), t.reshape([-1, 6]), sep="\n")
print(t.squeeze())
print(t.unsqueeze(dim=3))
print(t.unsqueeze(0).shape, t[None].shape, t[:, :, None].shape, t.unsqueeze(-1).shape)
thin = torch.zeros(1, 3, 1, 4)
print(thin.squeeze().shape, thin.squeeze(2).shape, thin.squeeze(1).shape)
deep = torch.zeros(2, 3, 4, 5)
print(deep.flatten().shape, deep.flatten(1, 2).shape, torch.flatten(deep, start_dim=1, end_dim=-1).shape)

picture = torch.rand(size=(224, 224, 3))
print(f"{picture.shape} becomes {picture.permute(2, 0, 1).shape}")
print(torch.permute(torch.randn(3, 128, 256), (1, 2, 0)).shape)
print(deep.transpose(1, 3).shape, torch.transpose(sheet, 0, 1).shape, sheet.t().shape)

row = torch.tensor([1, 2, 3, 4])
print(torch.stack([row] * 4, dim=0))
print(torch.stack([row] * 4, dim=1))
pair = torch.arange(0, 16).view(2, 8)
print(torch.cat((pair, pair), 0))
print(torch.cat((pair, pair), 1))
piled = torch.stack((pair, pair), 0)
print(piled, piled.shape)
print(row.split(3), row.chunk(2), a.unbind(1), sep="\n")
print(torch.cartesian_prod(torch.tensor([1, 2, 3]), torch.tensor([4, 5, 6])))

for label, attempt in [
    ("wrong element count", lambda: volume.reshape(4, 10, 10)),
    ("two unknown sizes", lambda: volume.view(-1, -1)),
    ("stack of unequal sizes", lambda: torch.stack([row, row[:2]])),
    ("cat of unequal sizes", lambda: torch.cat([pair, pair.t()])),
    ("t of three dimensions", lambda: volume.t()),
    ("unsqueeze too far", lambda: t.unsqueeze(4)),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
