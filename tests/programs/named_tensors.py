"""Named dimensions as older PyTorch documented them (2.13 has removed the feature)."""

import warnings

import torch

warnings.filterwarnings("ignore")
torch.manual_seed(14)

images = torch.randn(1, 2, 2, 3, names=("N", "C", "H", "W"))
print(images.names, images.shape, images.size("W"))
turned = images.transpose(2, 3)
print(turned.names, turned.shape, images.transpose("C", "W").names)

print(images.rename(H="Height").names, images.names)
print(images.rename("a", "b", "c", "d").names, images.rename(None).names)

plain = torch.zeros(1, 3, 2, 4)
partial = plain.refine_names("N", "W", None, "C")
print(plain.names, partial.names, plain.has_names(), partial.has_names())
print(partial.refine_names("N", "W", "H", "C").names, plain.refine_names(..., "C").names)

channels_last = images.align_to("N", "H", "W", "C")
print(channels_last.names, channels_last.shape)
print(torch.equal(channels_last.rename(None), images.rename(None).permute(0, 2, 3, 1)))
print(images.align_to("W", ...).names)

# Names follow the data through arithmetic and reductions, and are printed with it.
table = torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], names=("row", "col"))
print(table)
print(table.align_to("col", "row"))
print(table.sum("row"))
print((table + torch.ones(2, 3)).names, table.abs().names, table[0].names)
weights = torch.tensor([10.0, 100.0], names=("row",))
print(weights.align_as(table).shape)
print(table * weights.align_as(table))

# Equal shapes are not enough when the names disagree.
shuffled = torch.randn(1, 2, 2, 3, names=("C", "N", "W", "H"))
for label, attempt in [
    ("names disagree", lambda: images + shuffled),
    ("refining to another name", lambda: table.refine_names("x", "col")),
    ("repeated name", lambda: torch.zeros(2, 2, names=("a", "a"))),
    ("unknown name", lambda: table.sum("depth")),
]:
    try:
        attempt()
    except Exception as error:
        print(label, type(error).__name__)
