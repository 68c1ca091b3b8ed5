"""Which operations share memory, which copy, and the strides and storage behind them."""

import warnings

import torch

warnings.filterwarnings("ignore")
torch.manual_seed(8)

base = torch.arange(1.0, 8.0)
window = base.view(1, 7)
window[:, 0] = 5
print((window, base))

# Writes travel both ways through a view, but never into an earlier result or a clone.
x = torch.rand(2, 6)
top = x[0, :]
doubled = x * 2
snapshot = x.clone().view(12)
top += 1
print(top, x[0, :], sep="\n")
x -= 1
print(top, snapshot, doubled, sep="\n")

cube = torch.arange(24).view(2, 3, 4)
moved = cube.permute(2, 0, 1)
moved[3, 1, 2] = -1
print(cube[1, 2], cube.stride(), moved.stride(), moved.is_contiguous())

grid = torch.arange(6.0).view(2, 3)
flipped = grid.t()
print(grid.stride(), flipped.stride(), grid.is_contiguous(), flipped.is_contiguous())
try:
    flipped.view(6)
except Exception as error:
    print("view of a transpose", type(error).__name__)
print(flipped.reshape(6), flipped.contiguous().view(6), flipped.contiguous().stride())
print(grid.contiguous() is grid, flipped.view(3, 2, 1).shape)

# reshape shares memory when it can and copies when it must.
grid.reshape(6)[0] = 10
flipped.reshape(6)[1] = 20
flipped.contiguous()[2, 1] = 30
grid.flatten()[1] = 40
grid.T[2, 0] = 50
grid.unsqueeze(0).squeeze()[1, 1] = 60
print(grid)

# Views differ only in their header: size, stride and offset into one storage.
flat = torch.arange(12.0)
table = flat.view(3, 4)
corner = table[1:, ::2]
print(corner, corner.size(), corner.stride(), corner.storage_offset())
print(corner.storage().size(), corner.storage().tolist(), corner.untyped_storage().nbytes())
print(corner.untyped_storage().data_ptr() == flat.untyped_storage().data_ptr())
print(table.data_ptr() == flat.data_ptr(), corner.data_ptr() - flat.data_ptr())
print(corner.contiguous().data_ptr() == corner.data_ptr(), table.clone().data_ptr() == flat.data_ptr())
corner.storage()[4] = -4
corner.mul_(100)
print(flat)

column = torch.tensor([[1.0], [2.0]])
wide = column.expand(2, 3)
column[0] = 9
print(wide, wide.stride())
try:
    wide.add_(1)
except Exception as error:
    print("write to an expanded tensor", type(error).__name__)
